library(mclust)

fit_vvv <- function(data, K) Mclust(data, G = K, modelNames = "VVV", verbose = FALSE)

jobs <- list(
  fit = function(data, K) {
    list(run = function() fit_vvv(data, K), loglike = function(fit) fit$loglik)
  },
  # mclust's BIC is twice the penalised log-likelihood.
  select = function(data, K) {
    list(
      run = function() mclustBIC(data, G = 1:9, verbose = FALSE),
      loglike = function(bic) max(bic, na.rm = TRUE) / 2
    )
  },
  profiles = function(data, K) {
    structures <- c("EEI", "VVI", "EEE", "VVV")
    list(
      run = function() mclustBIC(data, G = 1:K, modelNames = structures, verbose = FALSE),
      loglike = function(bic) max(bic, na.rm = TRUE) / 2
    )
  },
  # mclust tests 1 against 2 and so on up to K, so the last test's time is a difference.
  test = function(data, K) {
    list(
      run = function() mclustBootstrapLRT(data, "EEI", nboot = 199, maxG = K, level = 0.999, verbose = FALSE),
      loglike = function(test) tail(test$obs, 1)
    )
  },
  bootstrap = function(data, K) {
    set.seed(1)
    fit <- fit_vvv(data, K)
    list(
      run = function() MclustBootstrap(fit, nboot = 100, type = "bs", verbose = FALSE),
      loglike = function(replicates) fit$loglik
    )
  }
)
