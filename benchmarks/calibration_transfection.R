# Times nlmixr2's SAEM on the transfection traces: Rscript THIS_FILE FILE CORES ITERATIONS...
# It prints the seconds of each run. A first run on five cells compiles the model.
if (!requireNamespace("nlmixr2", quietly = TRUE)) quit(status = 3)
suppressMessages(library(nlmixr2))
given <- commandArgs(trailingOnly = TRUE)
cores <- as.integer(given[2])
rxode2::setRxThreads(cores)

traces <- read.csv(given[1])
measured <- data.frame(ID = traces$cell + 1, TIME = traces$time_h, DV = traces$log_y, AMT = 0, EVID = 0)
released <- data.frame(ID = unique(measured$ID), TIME = 0, DV = NA, AMT = 1, EVID = 1)
rows <- rbind(released, measured)
rows <- rows[order(rows$ID, rows$TIME), ]

# The starts are the model's values. The release of mRNA at t0 is a dose with a lag.
transfection <- function() {
  ini({
    log_delta <- log(1)
    log_gam <- log(0.01)
    log_k <- log(300)
    log_t0 <- log(1)
    log_offset <- log(8)
    eta_delta ~ 0.25
    eta_gam ~ 0.25
    eta_k ~ 0.25
    eta_t0 ~ 0.25
    noise <- 0.3
  })
  model({
    delta <- exp(log_delta + eta_delta)
    gam <- exp(log_gam + eta_gam)
    k <- exp(log_k + eta_k)
    t0 <- exp(log_t0 + eta_t0)
    background <- exp(log_offset)
    d / dt(mrna) <- -delta * mrna
    alag(mrna) <- t0
    d / dt(protein) <- k * mrna - gam * protein
    log_y <- log(protein + background)
    log_y ~ add(noise)
  })
}

# Iterations are split between the two phases as by default. Standard errors take the quickest way.
seconds <- function(iterations, data = rows) {
  control <- saemControl(
    nBurn = round(0.4 * iterations), nEm = round(0.6 * iterations), print = 0, seed = 1,
    covMethod = "fim", calcTables = FALSE, rxControl = rxode2::rxControl(cores = cores)
  )
  system.time(suppressMessages(nlmixr2(transfection, data, "saem", control)))[["elapsed"]]
}
iterations <- as.integer(given[-(1:2)])
invisible(seconds(iterations[1], rows[rows$ID <= 5, ]))
cat("\nmeasured", sapply(iterations, seconds), "\n")
