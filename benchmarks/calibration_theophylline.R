# Times nlmixr2 on the theophylline data: Rscript THIS_FILE FILE CORES ITERATIONS...
# It fits by SAEM with each number of iterations, or by FOCEi for 0, after a first fit that compiles.
# Each fit prints a line: seconds, ka, V, cl0, beta, the three log-scale spreads, and the noise.
if (!requireNamespace("nlmixr2", quietly = TRUE)) quit(status = 3)
suppressMessages(library(nlmixr2))
given <- commandArgs(trailingOnly = TRUE)
cores <- as.integer(given[2])
rxode2::setRxThreads(cores)

table <- read.csv(given[1])
measured <- with(table, data.frame(ID = id, TIME = time, DV = concentration, AMT = 0, EVID = 0, WT = weight))
dosed <- with(table[!duplicated(table$id), ], data.frame(ID = id, TIME = 0, DV = NA, AMT = dose, EVID = 1, WT = weight))
rows <- rbind(dosed, measured)
rows <- rows[order(rows$ID, rows$TIME), ]

# The starts are the model's values. linCmt() is the closed form, which is nlmixr2's quickest way.
theophylline <- function() {
  ini({
    log_ka <- log(1)
    log_v <- log(20)
    log_cl <- log(1)
    slope <- 0.01
    eta_ka ~ 0.25
    eta_v ~ 0.25
    eta_cl ~ 0.25
    noise <- 1
  })
  model({
    ka <- exp(log_ka + eta_ka)
    v <- exp(log_v + eta_v)
    cl <- exp(log_cl + slope * WT + eta_cl)
    linCmt() ~ add(noise)
  })
}

fit <- function(iterations) {
  solver <- rxode2::rxControl(cores = cores)
  if (iterations == 0) {
    return(nlmixr2(theophylline, rows, "focei", foceiControl(print = 0, calcTables = FALSE, rxControl = solver)))
  }
  nlmixr2(theophylline, rows, "saem", saemControl(
    nBurn = round(0.4 * iterations), nEm = round(0.6 * iterations), print = 0, seed = 1,
    covMethod = "fim", calcTables = FALSE, rxControl = solver
  ))
}
invisible(suppressMessages(lapply(c(0, 5), fit)))
for (iterations in as.integer(given[-(1:2)])) {
  seconds <- system.time(found <- suppressMessages(fit(iterations)))[["elapsed"]]
  theta <- found$theta
  spreads <- sqrt(diag(found$omega))[c("eta_ka", "eta_v", "eta_cl")]
  cat("\nmeasured", seconds, exp(theta[c("log_ka", "log_v", "log_cl")]), theta["slope"], spreads, theta["noise"], "\n")
}
