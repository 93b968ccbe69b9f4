// Opens writers, and hands them columns from NumPy and Arrow.

#include <algorithm>

#include "cc/arrow/import.h"
#include "cc/base/system.h"
#include "cc/capi/exports.h"
#include "cc/registry/registry.h"

namespace tfs {
namespace {

// With an index each, this many shards stay well within the usual 1,024 descriptors.
constexpr int64_t kMaxOpenShards = 128;

template <typename Body>
void WithWriter(int64_t handle, ExportedStatus* status, Body&& body) {
  Report(status, [&] {
    std::shared_ptr<RecordWriter> writer;
    TFS_RETURN_IF_ERROR(FindWriter(handle, &writer));
    return body(*writer);
  });
}

}  // namespace

struct ExportedOptions {
  const char* prefix;
  int64_t storage;  // Python's number for the files, if they are not local.
  int64_t num_shards;
  int64_t shard_bytes;
  int64_t compression;
  int64_t level;
  int64_t index;
  int64_t sync;
  int64_t max_threads;  // 0 for no limit but the CPUs.
  uint64_t seed;
  int64_t first_row;
  int64_t shuffle_bytes;  // 0 for no shuffle.
  const char* scratch;
  int64_t num_splits;
  const char* const* split_prefixes;
  const double* fractions;
  const char* split_by;  // May be null.
  int64_t split_by_size;

  Arrangement ToArrangement() const {
    Arrangement arrangement;
    arrangement.seed = seed;
    arrangement.first_row = first_row;
    for (int64_t i = 0; i < num_splits; ++i) {
      arrangement.splits.push_back({split_prefixes[i], fractions[i]});
    }
    if (split_by != nullptr) arrangement.split_by.emplace(split_by, split_by_size);
    arrangement.shuffle = shuffle_bytes != 0;
    arrangement.shuffle_bytes = shuffle_bytes;
    arrangement.scratch = scratch;
    return arrangement;
  }
};

TFS_EXPORT void tfs_writer_open(const ExportedOptions* from, int64_t* handle,
                                ExportedStatus* status) {
  Report(status, [&] {
    WriterOptions options;
    options.prefix = from->prefix;
    const int64_t open_shards =
        std::max<int64_t>(from->num_shards, 1) * std::max<int64_t>(from->num_splits, 1);
    options.open = LocalFileOpener({from->sync != 0, open_shards <= kMaxOpenShards});
    if (IsUrl(options.prefix)) {
      options.open = [storage = from->storage](const std::string& path, auto* file) {
        return TheRegistry().create_url(storage, path, file);
      };
    }
    options.num_shards = from->num_shards;
    options.shard_bytes = from->shard_bytes;
    options.compression = static_cast<Compression>(from->compression);
    options.level = from->level;
    options.index = from->index;
    options.num_threads = AvailableCpus();
    if (from->max_threads > 0) {
      options.num_threads = std::min<int64_t>(options.num_threads, from->max_threads);
    }
    *handle =
        TheRegistry().writers.Add(std::make_shared<RecordWriter>(options, from->ToArrangement()));
    return Status();
  });
}

TFS_EXPORT void tfs_plan_create(const ExportedFeature* from, int64_t count, int64_t is_sequence,
                                Plan** out, ExportedStatus* status) {
  Report(status, [&] {
    std::vector<Feature> features;
    for (; count > 0; ++from, --count) features.push_back(from->ToFeature());
    auto plan = std::make_unique<Plan>();
    TFS_RETURN_IF_ERROR(Plan::Create(
        std::move(features), is_sequence ? Message::kSequenceExample : Message::kExample, &*plan));
    *out = plan.release();
    return Status();
  });
}

TFS_EXPORT void tfs_plan_delete(Plan* plan) { delete plan; }

// Python cannot fill a string_view itself, whose layout differs between standard libraries.
TFS_EXPORT void tfs_make_views(const char* const* starts, const int64_t* sizes, int64_t count,
                               std::string_view* views) {
  for (int64_t i = 0; i < count; ++i) views[i] = {starts[i], static_cast<size_t>(sizes[i])};
}

// `is_lasting` is as for RecordWriter::AppendExamples(), here and below.
TFS_EXPORT void tfs_writer_append_columns(int64_t handle, const Plan* plan, const Column* columns,
                                          int64_t num_rows, int64_t is_lasting,
                                          ExportedStatus* status) {
  WithWriter(handle, status, [&](RecordWriter& writer) {
    Batch batch = {{columns, columns + plan->num_columns()}, num_rows};
    return writer.AppendExamples(*plan, batch, is_lasting ? std::optional(Extras()) : std::nullopt);
  });
}

// Sets missing[i] if column i has a null row, and leaves it alone otherwise.
TFS_EXPORT void tfs_writer_append_arrow(int64_t handle, const Plan* plan, const ArrowSchema* schema,
                                        const ArrowArray* array, uint8_t* missing,
                                        int64_t is_lasting, ExportedStatus* status) {
  WithWriter(handle, status, [&](RecordWriter& writer) {
    const auto imported = std::make_shared<ArrowBatch>();
    imported->batch.first_row = writer.num_appended();
    TFS_RETURN_IF_ERROR(ImportArrow(*plan, *schema, *array, imported.get()));
    for (const Column& column : imported->batch.columns) *missing++ |= column.present != nullptr;
    Extras extras = {imported};
    for (const std::vector<uint8_t>& bits : imported->unpacked_bits) extras.bytes += bits.size();
    return writer.AppendExamples(*plan, imported->batch,
                                 is_lasting ? std::optional(extras) : std::nullopt);
  });
}

// Sets the records that have been framed, their bytes, and the records that have been shuffled.
TFS_EXPORT void tfs_writer_progress(int64_t handle, uint64_t* counts, ExportedStatus* status) {
  WithWriter(handle, status, [&](RecordWriter& writer) {
    counts[0] = writer.num_framed();
    counts[1] = writer.framed_bytes();
    counts[2] = writer.num_shuffled();
    return Status();
  });
}

TFS_EXPORT void tfs_writer_close(int64_t handle, int64_t unshuffled, ExportedStatus* status) {
  WithWriter(handle, status, [&](RecordWriter& writer) { return writer.Close(unshuffled); });
}

// Describes one split of a closed writer. `shards` has room for kMaxShards.
TFS_EXPORT void tfs_writer_shards(int64_t handle, int64_t split, ShardSummary* shards,
                                  int64_t* count, uint64_t* framed_bytes, ExportedStatus* status) {
  WithWriter(handle, status, [&](RecordWriter& writer) {
    const std::vector<ShardSummary> summaries = writer.shards(split);
    *count = std::copy(summaries.begin(), summaries.end(), shards) - shards;
    *framed_bytes = writer.framed_bytes(split);
    return Status();
  });
}

// Stops the writer and forgets it. Reports the error that had stopped it before, if one had.
TFS_EXPORT void tfs_writer_release(int64_t handle, ExportedStatus* status) {
  WithWriter(handle, status, [&](RecordWriter& writer) {
    TheRegistry().writers.Remove(handle);
    const Status earlier = writer.status();
    writer.Fail(Status(Code::kFailedPrecondition, "the writer is closed"));
    return earlier;
  });
}

}  // namespace tfs
