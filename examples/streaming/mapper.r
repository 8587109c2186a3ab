#!/usr/bin/env Rscript
words <- scan(file("stdin"), what = "", quote = "", na.strings = NULL, quiet = TRUE)
writeLines(sprintf("%s\t1", words))
