#!/usr/bin/env Rscript
pairs <- scan(file("stdin"), what = list("", 0L), sep = "\t", quote = "", na.strings = NULL, quiet = TRUE)
totals <- rowsum(pairs[[2]], pairs[[1]], reorder = FALSE)
writeLines(sprintf("%s\t%d", rownames(totals), totals))
