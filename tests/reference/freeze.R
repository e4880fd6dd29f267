# Simulates a small data set and freezes what R's packages make of it.
# Usage: Rscript tests/reference/freeze.R tests/reference/r.json
# Needs: apt-get install r-cran-{car,clubsandwich,jsonlite,lmtest,quantreg,sandwich,statmod,survey}
suppressMessages(for (p in c("car", "clubSandwich", "lmtest", "quantreg", "sandwich", "survey"))
  library(p, character.only = TRUE))
set.seed(20270102)
n <- 150
d <- data.frame(
  a = round(rlnorm(n), 3), b = round(rnorm(n), 3), w = round(runif(n, 0.3, 4), 2),
  g = sample(c("east", "north", "west"), n, TRUE),
  site = sample(12, n, TRUE, prob = (1:12)^0.7 + 1)
)
d$stratum <- d$site %% 3
d$y <- round(9 + 0.8 * d$a - d$b + rnorm(12, sd = 0.3)[d$site] + rnorm(n) * (0.5 + 0.3 * d$a), 3)
errors <- function(v) unname(sqrt(diag(as.matrix(v))))
out <- list(data = d, r_version = R.version.string)

fits <- list(ols = lm(y ~ a + b, d), wls = lm(y ~ a + b, d, weights = w),
             origin = lm(y ~ 0 + a + b, d, weights = w))
out$linear <- lapply(fits, function(m) {
  s <- summary(m)
  robust <- sapply(c(paste0("HC", 0:5), "HC4m"), function(t) errors(vcovHC(m, t)), simplify = FALSE)
  list(coef = unname(coef(m)), se = c(robust, list(classical = errors(vcov(m)))),
       scalars = c(s$sigma, s$r.squared, s$adj.r.squared, logLik(m)), f = unname(s$fstatistic),
       quartiles = unname(quantile(s$residuals)), leverage = unname(hatvalues(m)),
       vcov = unname(vcovHC(m)), conf_int = unname(coefci(m, vcov. = vcovHC(m), level = 0.9)))
})
m <- fits$wls
out$wald <- unlist(linearHypothesis(m, c("a + b = 0", "(Intercept) = 9"), vcov. = vcovHC(m))[2, 3:4],
                   use.names = FALSE)
out$intervals <- sapply(c("confidence", "prediction"), function(kind)
  unname(predict(m, d[1:4, ], interval = kind, weights = d$w[1:4])[, -1]), simplify = FALSE)
formulas <- c("y ~ a * g", "y ~ 0 + g + g:b", "log(y) ~ poly(a, 3) + I(b^2)", "y ~ (a + b + g)^2",
              "y ~ scale(a) + g / b")
out$formulas <- sapply(formulas, function(f) unname(coef(lm(f, d))), simplify = FALSE)
out$spline_fitted <- unname(fitted(lm(y ~ splines::bs(a, df = 5), d)))

pair <- function(t) unname(c(t$statistic, t$p.value))
out$diagnostics <- lapply(fits[1:2], function(m) {
  score <- function(...) with(ncvTest(m, ...), c(ChiSquare, p))
  # car::residualPlots leaves the weights out of these, so the squares are added by hand.
  v <- weights(m)
  added <- function(x) coef(summary(lm(y ~ a + b + I(x^2), d, weights = v)))[4, 3:4]
  tukey <- added(fitted(m))[1]
  list(cook_weisberg = score(), original_breusch_pagan = score(~ a + b), vif = unname(vif(m)),
       curvature = unname(rbind(added(d$a), added(d$b), c(tukey, 2 * pnorm(-abs(tukey))))), cooks = unname(cooks.distance(m)),
       studentized = unname(rstudent(m)),
       spread_slope = unname(coef(lm(log(abs(rstudent(m))) ~ log(fitted(m))))[2]),
       levene = unlist(leveneTest(residuals(m, "pearson"), factor(d$g))[1, 2:3], use.names = FALSE))
})
out$breusch_pagan <- pair(bptest(fits$ols))
out$white <- pair(bptest(fits$ols, ~ a * b + I(a^2) + I(b^2), data = d))
out$goldfeld_quandt <- with(gqtest(fits$ols, order.by = d$a, fraction = 0.25),
                            unname(c(statistic, p.value, parameter)))
out$vif_of_terms <- unname(vif(lm(y ~ a + b + g, d))[, 1])

white <- with(d, data.frame(y, one = 1, a, b) * sqrt(w))
whitened <- lm(y ~ 0 + ., white)
out$clusters <- list(
  CR0 = errors(vcovCR(whitened, d$site, "CR0")), CR1 = errors(vcovCR(whitened, d$site, "CR1S")),
  CR2 = errors(vcovCR(whitened, d$site, "CR2")), CR3 = errors(vcovCR(whitened, d$site, "CR3")),
  df = coef_test(whitened, "CR2", cluster = d$site)$df_Satt,
  row_df = coef_test(whitened, "CR2", cluster = seq_len(n))$df_Satt,
  joint = with(Wald_test(whitened, constrain_zero(2:3), "CR2", cluster = d$site), c(Fstat, df_denom)),
  row_joint = with(Wald_test(whitened, constrain_zero(2:3), "CR2", cluster = seq_len(n)),
                   c(Fstat, df_denom)),
  two_way = errors(vcovCL(m, ~ site + g, type = "HC1"))
)
out$own_dummies <- with(coef_test(lm(y ~ a + b + factor(site), d), "CR2", cluster = d$site)[2:3, ],
                        list(se = SE, df = df_Satt))
designs <- list(rows = svydesign(~1, weights = ~w, data = d),
                clusters = svydesign(~site, weights = ~w, data = d),
                strata = svydesign(~1, strata = ~stratum, weights = ~w, data = d),
                both = svydesign(~site, strata = ~stratum, weights = ~w, data = d))
out$survey <- lapply(designs, function(design) {
  fit <- svyglm(y ~ a + b, design)
  list(se = errors(vcov(fit)), df = fit$df.residual)
})
inside <- d$site > 4 & d$b > -1
out$survey_domain <- lapply(designs, function(design) {
  fit <- svyglm(y ~ a + b, subset(design, inside))
  list(se = errors(vcov(fit)), df = fit$df.residual)
})
d$lonely_site <- ifelse(d$site == 7, 9, d$stratum)
d$lonely_row <- replace(d$stratum, 5, 9)
out$survey_lonely <- sapply(c("adjust", "average", "certainty"), function(remedy) {
  options(survey.lonely.psu = remedy)
  se <- function(ids, strata) errors(vcov(svyglm(y ~ a + b, svydesign(ids, strata = strata, weights = ~w, data = d))))
  list(clusters = se(~site, ~lonely_site), rows = se(~1, ~lonely_row))
}, simplify = FALSE)

out$quantile <- lapply(c(0.25, 0.5, 0.8), function(q) {
  fit <- rq(y ~ a + b, q, d)
  se <- function(f, how) unname(suppressWarnings(summary(f, se = how))$coefficients[, 2])
  weighted <- rq(y ~ a + b, q, d, weights = w)
  list(q = q, coef = unname(coef(fit)), nid = se(fit, "nid"), kernel = se(fit, "ker"),
       iid = se(fit, "iid"), weighted_coef = unname(coef(weighted)), weighted_nid = se(weighted, "nid"))
})
out$equal_slopes <- with(anova(rq(y ~ a + b, c(0.25, 0.5, 0.8), d))$table, c(Tn, ndf, ddf, pvalue))
out$reml <- with(statmod::remlscore(d$y, model.matrix(m), cbind(1, d$a), tol = 1e-14, maxit = 500),
                 list(coef = unname(drop(beta)), scale_coef = unname(drop(gamma)) / 2))
out$boxcox <- unname(powerTransform(fits$ols)$lambda)
out$welch <- with(oneway.test(y ~ g, d), unname(c(statistic, p.value, parameter)))
jsonlite::write_json(out, commandArgs(TRUE)[1], digits = I(15), auto_unbox = TRUE, dataframe = "columns")
