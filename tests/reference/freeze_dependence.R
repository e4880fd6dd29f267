# Simulates rows with times and places, and freezes R's tests and errors for them.
# Usage: Rscript tests/reference/freeze_dependence.R tests/reference/dependence.json
# Needs: apt-get install r-cran-{jsonlite,lmtest,sandwich,spdep}
suppressMessages(for (p in c("lmtest", "sandwich", "spdep")) library(p, character.only = TRUE))
set.seed(20270104)
n <- 120
d <- data.frame(t = 1:n, x = round(cumsum(rnorm(n)), 3), w = round(runif(n, 0.5, 3), 2),
                lat = round(runif(n, 30, 36), 2), lon = round(runif(n, -100, -92), 2))
d$y <- round(d$x + as.numeric(arima.sim(list(ar = 0.2), n)) + 0.4 * sin(d$lat), 3)
both <- function(test) unname(c(test$statistic, test$p.value))
m <- lm(y ~ x, d)
whitened <- lm(I(y * sqrt(w)) ~ 0 + sqrt(w) + I(x * sqrt(w)), d)
squares <- embed(resid(m)^2, 3)
lat <- d$lat * pi / 180
lon <- d$lon * pi / 180
km <- 2 * 6371.0088 * asin(sqrt(sin(outer(lat, lat, "-") / 2)^2 +
                                outer(cos(lat), cos(lat)) * sin(outer(lon, lon, "-") / 2)^2))
near <- mat2listw((km > 0 & km < 150) + 0, style = "B")
moran <- function(fit) with(lm.morantest(fit, near), unname(c(estimate[1], p.value)))
out <- list(
  data = d, r_version = R.version.string,
  durbin_watson = both(dwtest(m)),
  durbin_watson_exact = both(dwtest(y ~ x, data = d[1:40, ], alternative = "two.sided")),
  durbin_watson_weighted = both(dwtest(whitened)),
  breusch_godfrey = both(bgtest(m, order = 3)),
  breusch_godfrey_weighted = both(bgtest(whitened)),
  arch = nrow(squares) * summary(lm(squares[, 1] ~ squares[, -1]))$r.squared,
  moran = moran(m), moran_weighted = moran(lm(y ~ x, d, weights = w)),
  newey_west = unname(NeweyWest(lm(y ~ x, d, weights = w), lag = 4, prewhite = FALSE, adjust = TRUE))
)
jsonlite::write_json(out, commandArgs(TRUE)[1], digits = I(15), auto_unbox = TRUE, dataframe = "columns")
