# Simulates data.csv, and writes the answers of glmmTMB and lme4 to expected.json.
suppressMessages({library(glmmTMB); library(lme4)})
set.seed(11)
n <- 300
d <- data.frame(g = sample(20, n, TRUE), h = sample(8, n, TRUE), x = round(rnorm(n), 2))
d$A <- paste0("a", sample(3, n, TRUE))
d$n <- sample(12, n, TRUE)
d$w <- round(runif(n, 0.3, 3), 1)
u <- rnorm(20)
eta <- 0.5 * d$x + 0.6 * (d$A == "a2") + 0.8 * u[d$g] + rnorm(8, 0, 0.5)[d$h] + rnorm(20, 0, 0.4)[d$g] * d$x
d$sick <- rbinom(n, d$n, plogis(eta - 0.5))
d$share <- round(d$sick / d$n, 12)
d$yes <- rbinom(n, 1, plogis(eta))
d$rare <- rbinom(n, 1, plogis(1.5 * eta - 4.5))
d$count <- rpois(n, d$n * exp(eta - 1))
d$spread <- rnbinom(n, mu = exp(eta + 1), size = 1.5)
d$flat <- round(exp(1.5 + 0.5 * u[d$g] * (1 + 0.5 * d$x)))  # It has no noise, and no part along h.
write.csv(d, "data.csv", row.names = FALSE, quote = FALSE)

case <- function(formula, family, link = "log", weights = "", nodes = 1) {
  d$given <- if (weights == "") 1 else d[[weights]]
  of <- switch(family, binomial = binomial(link), poisson = poisson(), nbinom2())
  if (nodes > 1) {
    fit <- glmer(as.formula(formula), d, of, nAGQ = nodes, control = glmerControl("bobyqa", tolPwrss = 1e-13))
    table <- coef(summary(fit)); variances <- VarCorr(fit); loglik <- logLik(fit)
  } else {
    fit <- suppressWarnings(glmmTMB(as.formula(formula), d, of, weights = given))
    table <- coef(summary(fit))$cond; variances <- VarCorr(fit)$cond; loglik <- -fit$fit$objective
  }
  list(formula = formula, family = family, link = link, weights = weights, nodes = nodes,
       loglik = loglik, fixed = table[, 1], se = table[, 2], theta = sigma(fit),
       variances = lapply(variances, as.vector), pearson = head(residuals(fit, "pearson"), 5))
}
cases <- list(
  slopes = case("cbind(sick, n - sick) ~ A + x + (x | g) + (1 | h)", "binomial", "logit"),
  proportions = case("share ~ A + x + (x || g) + (1 | h)", "binomial", "probit", "n"),
  cloglog = case("yes ~ A + x + offset(log(w) / 4) + (1 | g)", "binomial", "cloglog"),
  rare = case("rare ~ x + (1 | g)", "binomial", "logit"),
  quadrature = case("yes ~ A + x + (1 | g)", "binomial", "logit", nodes = 15),
  quadrature_of_a_slope = case("rare ~ x + (0 + w | g)", "binomial", "logit", nodes = 3),
  exposures = case("count ~ A + x + offset(log(n)) + (x | g) + (1 | h)", "poisson"),
  weights = case("spread ~ A + x + (1 | g) + (1 | h)", "negative_binomial", weights = "w"),
  no_random_term = case("spread ~ A + x", "negative_binomial"),
  boundaries = case("flat ~ x + (x | g) + (1 | h)", "poisson"))
json <- function(x) {
  if (is.list(x)) sprintf("{%s}", paste(sprintf('"%s": %s', names(x), sapply(x, json)), collapse = ",\n"))
  else if (is.character(x)) sprintf('"%s"', x)
  else sprintf("[%s]", paste(ifelse(is.na(x), "NaN", sprintf("%.9g", x)), collapse = ", "))
}
writeLines(json(cases), "expected.json")
