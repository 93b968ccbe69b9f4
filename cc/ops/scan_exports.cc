#include "cc/example/survey.h"
#include "cc/ops/exports.h"
#include "cc/record/scanner.h"

namespace tfs {

// A pass over any number of files, one after the other.
struct Scan {
  bool surveys;
  Survey survey;
  std::unique_ptr<Scanner> file;
};

struct ExportedKey {
  const char* key;
  uint64_t key_size, is_list, kinds, records, bytes, fewest, most, split_list;
};

TFS_EXPORT uint32_t tfs_crc32c(uint32_t crc, const char* bytes, uint64_t size) {
  return ExtendCrc(crc, {bytes, size});
}

TFS_EXPORT void tfs_scan_create(int64_t surveys, Scan** scan, ExportedStatus* status) {
  Report(status, [&] {
    *scan = new Scan{surveys != 0, {}, nullptr};
    return Status();
  });
}

TFS_EXPORT void tfs_scan_delete(Scan* scan) { delete scan; }

TFS_EXPORT void tfs_scan_start_file(Scan* scan, ExportedStatus* status) {
  Report(status, [&] {
    Scanner::Visitor visit;
    if (scan->surveys) visit = [scan](std::string_view record) { return scan->survey.Add(record); };
    scan->file = std::make_unique<Scanner>(std::move(visit));
    return Status();
  });
}

// No bytes mean the end of the file.
TFS_EXPORT void tfs_scan_feed(Scan* scan, const char* bytes, uint64_t size, uint64_t* num_records,
                              uint64_t* offset, ExportedStatus* status) {
  Report(status,
         [&] { return size == 0 ? scan->file->Finish() : scan->file->Feed({bytes, size}); });
  *num_records = scan->file->num_records();
  *offset = scan->file->offset();
}

// Returns false past the last key.
TFS_EXPORT bool tfs_scan_key(const Scan* scan, uint64_t index, ExportedKey* out) {
  if (index >= scan->survey.keys().size()) return false;
  const KeySummary& key = scan->survey.keys()[index];
  *out = {key.key.data(), key.key.size(), key.is_list, key.kinds,     key.records,
          key.bytes,      key.fewest,     key.most,    key.split_list};
  return true;
}

}  // namespace tfs
