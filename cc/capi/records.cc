// Opens sets of files, and reads their records as they are.

#include <numeric>

#include "cc/capi/exports.h"
#include "cc/read/pass.h"
#include "cc/registry/registry.h"

namespace tfs {
namespace {

constexpr uint64_t kCopyBytes = 4 << 20;

class RecordViews : public RecordSink {
 public:
  Status Add(const std::string_view* records, size_t count, size_t*) override {
    views.insert(views.end(), records, records + count);
    return {};
  }
  bool keeps_views() const override { return true; }

  std::vector<std::string_view> views;
};

}  // namespace

// It takes over the `indexes` that are not null, and sets them to null.
TFS_EXPORT void tfs_records_open(int64_t count, const char* const* paths,
                                 const char* const* index_paths, const int64_t* numbers,
                                 SeekIndex** indexes, int64_t storage, int64_t* handle,
                                 ExportedStatus* status) {
  Report(status, [&] {
    std::vector<std::unique_ptr<SeekIndex>> owned(count);
    for (int64_t i = 0; i < count; ++i) owned[i].reset(std::exchange(indexes[i], nullptr));
    std::vector<ShardDescription> files;
    TFS_RETURN_IF_ERROR(
        RecordSet::Describe({paths, paths + count}, {index_paths, index_paths + count},
                            {numbers, numbers + count * RecordSet::kNumbersPerFile}, &files));
    std::shared_ptr<const RecordSet> set;
    TFS_RETURN_IF_ERROR(
        RecordSet::Open(std::move(files), OpenerFor(storage), std::move(owned), &set));
    *handle = TheRegistry().records.Add(std::move(set));
    return Status();
  });
}

TFS_EXPORT void tfs_records_close(int64_t handle) { TheRegistry().records.Remove(handle); }

// The set must be open.
TFS_EXPORT int64_t tfs_records_record_bytes(int64_t handle) {
  return TheRegistry().records.Find(handle)->record_bytes();
}

// The set must be open.
TFS_EXPORT int64_t tfs_records_size(int64_t handle) {
  return TheRegistry().records.Find(handle)->size();
}

// Appends all the records to a writer, in the written order.
TFS_EXPORT void tfs_records_copy(int64_t handle, int64_t writer_handle, ExportedStatus* status) {
  Report(status, [&] {
    std::shared_ptr<const Records> set;
    std::shared_ptr<RecordWriter> writer;
    TFS_RETURN_IF_ERROR(FindRecords(handle, &set));
    TFS_RETURN_IF_ERROR(FindWriter(writer_handle, &writer));
    Pass pass(set, {}, set->is_remote());
    for (Range rows = {0, 0}; rows.end < pass.size();) {
      rows = {rows.end, rows.end + pass.CountFitting({rows.end, pass.size()}, kCopyBytes)};
      RecordViews records;
      HeldWindows held;
      TFS_RETURN_IF_ERROR(pass.Read(rows, records, &held));
      TFS_RETURN_IF_ERROR(writer->Append(StringSource(std::move(records.views))));
    }
    return Status();
  });
}

// Checks the stored index of the set's first file against that file.
TFS_EXPORT void tfs_records_verify_index(int64_t handle, ExportedStatus* status) {
  Report(status, [&] {
    std::shared_ptr<const Records> set;
    TFS_RETURN_IF_ERROR(FindRecords(handle, &set));
    return dynamic_cast<const RecordSet&>(*set).file(0).VerifyIndex();
  });
}

// Calls `receive` with the bytes of each of `count` rows, which lie within the set.
TFS_EXPORT void tfs_records_get(int64_t handle, int64_t first, int64_t count,
                                void (*receive)(const char*, size_t), ExportedStatus* status) {
  Report(status, [&] {
    std::shared_ptr<const Records> set;
    TFS_RETURN_IF_ERROR(FindRecords(handle, &set));
    Pass pass(set, {}, false);
    RecordViews records;
    HeldWindows held;
    std::vector<int64_t> rows(count);
    std::iota(rows.begin(), rows.end(), first);
    TFS_RETURN_IF_ERROR(pass.ReadRows(rows.data(), count, records, &held));
    for (const std::string_view record : records.views) receive(record.data(), record.size());
    return Status();
  });
}

}  // namespace tfs
