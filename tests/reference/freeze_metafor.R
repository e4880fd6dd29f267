# Simulates meta-regressions and freezes what metafor makes of them.
# Usage: Rscript tests/reference/freeze_metafor.R tests/reference/metafor.json
# Needs: apt-get install r-cran-{jsonlite,metafor}
suppressMessages(library(metafor))
set.seed(20270104)
studies <- function(n, tau2, spread) {
  x <- round(rnorm(n), 3)
  v <- signif(rlnorm(n, -2, spread), 4)
  data.frame(x = x, v = v, y = round(1 + x / 2 + rnorm(n) * sqrt(v + tau2), 4))
}
calm <- studies(15, 0, 0.5)
calm$y <- round(1 + calm$x / 2 + rnorm(15) * sqrt(calm$v) / 2, 4)
cases <- list(usual = studies(30, 0.2, 1), few = studies(5, 1, 1), bound = calm,
              uneven = studies(40, 0.01, 3), dominant = studies(20, 500, 1))
out <- lapply(cases, function(d) {
  fit <- function(test) rma(y, v, mods = ~x, data = d, test = test,
                            control = list(threshold = 1e-12, maxiter = 10000, stepadj = 0.5))
  m <- fit("knha")
  new <- predict(m, newmods = d$x[1:3])
  list(data = d, tau2 = m$tau2, tau2_se = m$se.tau2, coef = unname(coef(m)), se = m$se,
       pvalue = m$pval, z_se = fit("z")$se, z_pvalue = fit("z")$pval,
       true_effects = cbind(new$pi.lb, new$pi.ub))
})
writeLines(jsonlite::toJSON(out, digits = NA, auto_unbox = TRUE, dataframe = "columns"),
           commandArgs(TRUE)[1])
