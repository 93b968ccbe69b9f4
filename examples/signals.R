# Writes signals of differing lengths with their labels, and reads them back.
# Run it with RETICULATE_PYTHON set to a Python that has tf_serialize.

tfs <- reticulate::import("tf_serialize")
source(file.path(dirname(tfs$`__file__`), "frames.R"))

set.seed(0)
shapes <- list(sine = sin, square = function(t) sign(sin(t)))
recordings <- data.frame(label = factor(sample(names(shapes), 200, TRUE), c("square", "sine")))
recordings$signal <- lapply(as.character(recordings$label), function(name) {
  shapes[[name]](seq_len(sample(50, 1)) / 4)
})
recordings$sensor <- sample(c(1:3, NA), 200, TRUE)

path <- tempfile()
# R's numbers are doubles, and only raw bytes keep all their digits.
manifest <- tfs$write(tfs_table(recordings), path, encodings = list(signal = "raw"), num_shards = 2)

back <- tfs_frame(path)
stopifnot(identical(back[names(recordings)], recordings))
cat(
  manifest$num_records, "signals of", min(lengths(back$signal)), "to", max(lengths(back$signal)),
  "samples came back; levels:", levels(back$label), "\n"
)

first <- reticulate::iter_next(tfs$Reader(path)$batches(32, label = "label", pad = TRUE))
cat("a padded batch has the shape", dim(first[[1]]$signal), "\n")
