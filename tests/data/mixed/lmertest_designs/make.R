# Simulates data.csv, and writes the answers of lmerTest, pbkrtest and emmeans to expected.json.
suppressMessages({library(lmerTest); library(emmeans)})
set.seed(7)
n <- 140
d <- data.frame(g = sample(12, n, TRUE, prob = 1:12), h = sample(6, n, TRUE))
d$A <- paste0("a", d$g %% 3 + 1)
d$B <- paste0("b", sample(4, n, TRUE, prob = c(4, 3, 2, 2)))
d$D <- ifelse(d$A == "a2" & d$B == "b1", "b2", d$B)  # With A it has an empty cell.
d$N <- paste0("n", pmin(sample(3, n, TRUE), ifelse(d$A == "a1", 2, 3)))  # Nested in A.
d$x <- round(rnorm(n, 2), 2)
d$w <- round(runif(n, 0.3, 3), 2)
d$on <- runif(n) < 0.4
u <- rnorm(12)
mean <- 0.5 * d$x + (d$B == "b2") + 0.4 * (d$A == "a3") * d$x
d$y <- round(mean + u[d$g] + rnorm(6, 0, 0.7)[d$h] + rnorm(12, 0, 0.6)[d$g] * d$x + rnorm(n), 3)
# Its noise has no part along g, the slopes of g, or h, so those variances end on a boundary.
noise <- resid(lm(rnorm(n) ~ factor(g) * x + factor(h) + B, d))
d$flat <- round(mean + u[d$g] * (1 + 0.5 * d$x) + noise, 3)
write.csv(d, "data.csv", row.names = FALSE, quote = FALSE)

cases <- list(
  crossed = list("y ~ A * B + x + (1 | g) + (1 | h)", c("A", "B", "A:B")),
  empty_cell = list("y ~ A * D + x + (1 | g)", c("A", "D")),
  three_way = list("y ~ A * on * x + B + (x | g)", c("A", "on")),
  nested = list("y ~ A / N + poly(x, 2) + (1 | g)", "A"),
  lone = list("y ~ B + (1 | g)", "B"),
  zero_variance = list("flat ~ A + B + x + (1 | g) + (1 | h)", "A"),
  correlation_of_one = list("flat ~ A * x + B + (x | g)", "A"),
  weights = list("y ~ A + B * x + (1 | g)", "B"),
  ml = list("y ~ A * B + (1 | g) + (1 | h)", "A"))
json <- function(x) {
  if (is.list(x)) sprintf("{%s}", paste0('"', names(x), '": ', sapply(x, json), collapse = ",\n"))
  else if (is.matrix(x)) sprintf("[%s]", paste(apply(x, 1, json), collapse = ", "))
  else if (is.character(x)) sprintf('"%s"', x)
  else sprintf("[%s]", paste(ifelse(is.na(x), "NaN", sprintf("%.7g", x)), collapse = ", "))
}
control <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-11))
answers <- list()
for (name in names(cases)) {
  formula <- cases[[name]][[1]]
  fit <- eval(bquote(lmer(.(as.formula(formula)), d, REML = .(name != "ml"), control = control,
                          weights = .(if (name == "weights") quote(w)))))
  answer <- list(formula = formula, criteria = c(logLik(fit), AIC(fit), BIC(fit)),
                 singular = as.numeric(isSingular(fit)), fitted = fitted(fit)[1:5],
                 pearson = resid(fit, "pearson", scaled = TRUE)[1:5],
                 population = predict(fit, re.form = NA)[1:5])
  # pbkrtest ignores weights.
  for (ddf in c("Satterthwaite", if (!name %in% c("weights", "ml")) "Kenward-Roger")) {
    tables <- list(tests = coef(summary(fit, ddf = ddf)))
    for (type in 1:3)
      tables[[paste("type", type)]] <- as.matrix(anova(fit, type = type, ddf = ddf)[3:6])
    for (term in cases[[name]][[2]]) {
      means <- emmeans(fit, strsplit(term, ":")[[1]], lmer.df = tolower(ddf))
      tables[[paste("means", term)]] <- as.matrix(tail(as.list(summary(means)), 5) |> data.frame())
      if (!grepl(":", term))
        tables[[paste("pairs", term)]] <- as.matrix(data.frame(summary(pairs(means), infer = TRUE))[-1])
    }
    answer[[tolower(ddf)]] <- tables
  }
  answers[[name]] <- answer
}
writeLines(json(answers), "expected.json")
