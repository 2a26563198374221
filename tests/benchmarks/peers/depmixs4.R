library(depmixS4)

jobs <- list(
  panel = function(data, K) {
    items <- named("y")
    data[items] <- lapply(data[items], factor)
    responses <- lapply(items, function(y) reformulate("1", y))
    families <- lapply(items, function(y) multinomial("identity"))
    lengths <- as.vector(table(data$id))
    list(
      run = function() {
        model <- depmix(responses, data, nstates = K, family = families, ntimes = lengths)
        fit(model, verbose = FALSE)
      },
      loglike = function(fitted) as.numeric(logLik(fitted))
    )
  }
)
