# Takes data frames to tf_serialize and back, with what reticulate's own conversion loses: NA, the
# levels of factors, and the difference between a number and a vector of length one.

.tfs_import <- function(name) reticulate::import(name, convert = FALSE)

.tfs_to_arrow <- function(x, name) {
  pa <- .tfs_import("pyarrow")
  numpy <- function(values, dtype = NULL) reticulate::np_array(array(values), dtype)
  oldClass(x) <- setdiff(oldClass(x), "AsIs")
  if (is.object(x) || is.complex(x) || is.raw(x) || length(dim(x)) > 2) {
    stop("the column '", name, "' holds ", class(x)[1], "; convert it to numbers or text")
  }
  if (is.matrix(x)) {
    return(pa$FixedSizeListArray$from_arrays(.tfs_to_arrow(as.vector(t(x)), name), ncol(x)))
  }
  if (is.list(x)) {
    if (any(vapply(x, function(row) is.object(row) || length(dim(row)) > 1, TRUE))) {
      stop("the list '", name, "' must hold plain vectors, lists or NULL")
    }
    values <- c(logical(), unlist(x, recursive = FALSE, use.names = FALSE))
    return(pa$LargeListArray$from_arrays(
      numpy(c(0, cumsum(as.numeric(lengths(x)))), "int64"), .tfs_to_arrow(values, name),
      mask = pa$array(numpy(vapply(x, is.null, TRUE)))
    ))
  }
  missing <- is.na(x) & !is.nan(x)
  x[missing] <- vector(typeof(x), 1)
  if (is.character(x)) {
    return(pa$array(as.list(enc2utf8(unname(x))), pa$large_string(), mask = numpy(missing)))
  }
  pa$array(numpy(x), mask = numpy(missing))
}

.tfs_from_arrow <- function(array) {
  vector_of <- function(part) as.vector(reticulate::py_to_r(part$to_numpy(zero_copy_only = FALSE)))
  missing <- vector_of(array$is_null())
  if (reticulate::py_has_attr(array, "value_lengths")) {
    sizes <- vector_of(array$value_lengths()$fill_null(0L))
    row_of_value <- factor(rep(seq_along(sizes), sizes), seq_along(sizes))
    rows <- unname(split(.tfs_from_arrow(array$flatten()), row_of_value))
    rows[missing] <- list(NULL)
    return(rows)
  }
  values <- vector_of(array$drop_null())
  if (grepl("string$|^extension<arrow.json>$", reticulate::py_str(array$type))) values <- as.character(values)
  values[match(seq_along(missing), which(!missing))]
}

# Returns a data frame, or a named list of columns, as a table that tfs$write takes.
tfs_table <- function(data) {
  data <- as.list(data)
  factors <- Filter(is.factor, data)
  data[names(factors)] <- lapply(factors, function(x) as.integer(x) - 1L)
  # This is how Hugging Face names the classes of a column, and the schema keeps those names.
  classes <- lapply(factors, function(x) list(`_type` = "ClassLabel", names = as.list(levels(x))))
  described <- .tfs_import("json")$dumps(list(info = list(features = classes)))
  .tfs_import("pyarrow")$table(
    unname(Map(.tfs_to_arrow, data, names(data))),
    names = as.list(names(data)), metadata = list(huggingface = described)
  )
}

# Returns all the rows of an output as a data frame. The other arguments go to tfs$Reader.
tfs_frame <- function(path, ...) {
  reader <- .tfs_import("tf_serialize")$Reader(path, ...)
  table <- reader$to_arrow()
  features <- reticulate::py_to_r(.tfs_import("json")$loads(reader$schema$to_json()))$features
  columns <- sapply(reticulate::py_to_r(table$column_names), simplify = FALSE, function(name) {
    column <- .tfs_from_arrow(table$column(name)$combine_chunks())
    levels <- unlist(features[[name]]$info$names)
    if (is.null(levels) || is.list(column)) column else factor(column, seq_along(levels) - 1, levels)
  })
  list2DF(columns)
}
