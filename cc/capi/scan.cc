// Checks whole files, and surveys what their records hold.

#include "cc/capi/exports.h"
#include "cc/example/survey.h"
#include "cc/read/file_scan.h"
#include "cc/registry/registry.h"

namespace tfs {

struct ExportedScanResult {
  uint64_t records, bytes, crc32c, stream_bytes, joins, done;
};

struct ExportedKey {
  const char* key;
  uint64_t key_size, is_list, kinds, records, bytes, fewest, most, split_list, unusual;
};

TFS_EXPORT bool tfs_is_frame_header(const char* bytes, uint64_t size) {
  return size >= kFrameHeader && LengthIsSound(bytes);
}

TFS_EXPORT void tfs_survey_create(Survey** survey, ExportedStatus* status) {
  Report(status, [&] {
    *survey = new Survey;
    return Status();
  });
}

TFS_EXPORT void tfs_survey_delete(Survey* survey) { delete survey; }

// Returns false past the last key.
TFS_EXPORT bool tfs_survey_key(const Survey* survey, uint64_t index, ExportedKey* out) {
  if (index >= survey->keys().size()) return false;
  const KeySummary& key = survey->keys()[index];
  *out = {key.key.data(), key.key.size(), key.is_list, key.kinds,      key.records,
          key.bytes,      key.fewest,     key.most,    key.split_list, key.unusual};
  return true;
}

// `survey` may be null. An index is built unless `total_file_bytes` is negative.
TFS_EXPORT void tfs_scan_create(const char* path, int64_t storage, int64_t compression,
                                Survey* survey, int64_t total_file_bytes, FileScan** scan,
                                ExportedStatus* status) {
  Report(status, [&] {
    Scanner::Visitor visit;
    if (survey != nullptr)
      visit = [survey](std::string_view record) { return survey->Add(record); };
    *scan = new FileScan(path, OpenerFor(storage), static_cast<Compression>(compression), visit);
    if (total_file_bytes >= 0) (*scan)->BuildIndex(total_file_bytes);
    return Status();
  });
}

TFS_EXPORT void tfs_scan_skip_damage(FileScan* scan, uint64_t file_bytes, const char* index_path,
                                     uint64_t index_bytes, uint64_t index_crc32c,
                                     ExportedStatus* status) {
  Report(status,
         [&] { return scan->SkipDamage(file_bytes, index_path, {index_bytes, index_crc32c}); });
}

// Returns false past the last gap.
TFS_EXPORT bool tfs_scan_gap(const FileScan* scan, uint64_t index, Gap* out) {
  if (index >= scan->gaps().size()) return false;
  *out = scan->gaps()[index];
  return true;
}

// The bytes last as long as the scan.
TFS_EXPORT void tfs_scan_index_bytes(FileScan* scan, const char** bytes, SeekIndexSummary* summary,
                                     ExportedStatus* status) {
  Report(status, [&] {
    *bytes = scan->FinishIndex(summary).data();
    return Status();
  });
}

TFS_EXPORT uint32_t tfs_extend_crc(uint32_t crc, const char* bytes, uint64_t size) {
  return ExtendCrc(crc, {bytes, size});
}

TFS_EXPORT void tfs_scan_delete(FileScan* scan) { delete scan; }

TFS_EXPORT void tfs_scan_step(FileScan* scan, ExportedScanResult* result, ExportedStatus* status) {
  Report(status, [&] { return scan->Step(); });
  *result = {scan->num_records(),
             scan->file_bytes(),
             scan->file_crc32c(),
             scan->stream_bytes(),
             static_cast<uint64_t>(scan->joins()),
             scan->done()};
}

// The caller owns the index, until it gives it to tfs_records_open().
TFS_EXPORT void tfs_scan_take_index(FileScan* scan, SeekIndex** out, ExportedStatus* status) {
  Report(status, [&] {
    std::unique_ptr<SeekIndex> index;
    TFS_RETURN_IF_ERROR(scan->TakeIndex(&index));
    *out = index.release();
    return Status();
  });
}

TFS_EXPORT void tfs_index_delete(SeekIndex* index) { delete index; }

}  // namespace tfs
