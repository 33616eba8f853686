# Writes the distances, the samples and vegan's answers. Run it in this folder.
library(vegan)
set.seed(7)
n <- 30
samples <- data.frame(
  soil = sample(rep(c("clay", "loam", "sand"), c(8, 10, 12))), grazed = sample(c("no", "yes"), n, TRUE),
  depth = round(runif(n, 1, 9), 1), block = rep(paste0("b", 1:5), each = 6), row.names = paste0("s", 1:n))
effects <- model.matrix(~ soil + grazed + scale(depth), samples) %*% matrix(rnorm(60, sd = 0.2), 5)
counts <- matrix(rnbinom(n * 12, mu = 3 * exp(effects), size = 1.5), n, dimnames = list(rownames(samples)))
d <- round(vegdist(counts), 6)
write.csv(as.matrix(d), "distances.csv")
samples$x <- round(rnorm(n) + counts[, 1] / 8, 2)
write.csv(samples, "samples.csv")

B <- 19999
blocks <- how(nperm = B, blocks = factor(samples$block))
terms <- function(formula, by, permutations = B, rows = TRUE, strata = FALSE) {
  within <- as.dist(as.matrix(d)[rows, rows])
  fit <- adonis2(as.formula(paste("within ~", formula)), samples[rows, ], permutations, by = by)
  k <- seq_len(nrow(fit) - 2)
  data.frame(test = "permanova", formula, option = by, strata, term = rownames(fit)[k], df = fit$Df[k],
             ss = fit$SumOfSqs[k], statistic = fit$F[k], pvalue = fit$`Pr(>F)`[k])
}
row <- function(test, formula, option, strata, statistic, pvalue)
  data.frame(test, formula, option, strata, term = NA, df = NA, ss = NA, statistic, pvalue)
answers <- rbind(
  terms("depth + soil * grazed", "terms"), terms("depth + soil * grazed", "margin"),
  terms("soil + grazed + log(depth)", "margin"), terms("soil / depth", "terms"),
  terms("grazed + soil", "terms", blocks, strata = TRUE),
  transform(terms("depth + soil", "terms", rows = samples$soil != "loam"), test = "pairwise"))
for (type in c("centroid", "median")) for (adjust in c(FALSE, TRUE)) {
  fit <- permutest(betadisper(d, samples$soil, type, adjust), permutations = B)$tab
  answers <- rbind(answers, row("permdisp", if (adjust) "adjusted" else "plain", type, FALSE, fit$F[1], fit$`Pr(>F)`[1]))
}
x <- round(dist(samples$x), 2)
depth <- round(dist(samples$depth), 1)
for (method in c("pearson", "spearman")) {
  fits <- list(mantel(d, x, method, B), mantel(d, x, method, blocks), mantel.partial(d, x, depth, method, B))
  answers <- rbind(answers, row("mantel", c("x", "x", "x depth"), method, c(FALSE, TRUE, FALSE),
                                sapply(fits, `[[`, "statistic"), sapply(fits, `[[`, "signif")))
}
write.csv(answers, "vegan.csv", row.names = FALSE)
