#ifndef TFS_CC_READ_FILE_SCAN_H_
#define TFS_CC_READ_FILE_SCAN_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "cc/compress/inflate.h"
#include "cc/frame/salvager.h"
#include "cc/frame/scanner.h"
#include "cc/frame/seek_index.h"

namespace tfs {

// A scan marks at most this many restarts in all the compressed files that are read together, and
// none closer to the one before than kMarkBytes.
inline constexpr uint64_t kMaxMarks = 2048;
inline constexpr uint64_t kMarkBytes = 512 << 10;

// Reads a file from front to back and checks every CRC. It can build a seek index on the way.
// Its errors name the file and the record.
class FileScan {
 public:
  FileScan(std::string path, const ReadableOpener& open, Compression compression,
           Scanner::Visitor visit = nullptr);

  // Precedes the first step. `total_file_bytes` is the size of all the files that are read
  // together: the larger it is, the coarser the index, so that their memory has a bound.
  void BuildIndex(uint64_t total_file_bytes);

  // Follows BuildIndex(). Damage is then no error, and the index is that of the sound records. In a
  // compressed file, those after the damage are found only if it has a stored index: else
  // `index_path` is empty. It fails if that index is damaged.
  Status SkipDamage(uint64_t file_bytes, const std::string& index_path, SeekIndexSummary summary);

  // Reads a little more, so that the caller can show progress or give up.
  Status Step();
  bool done() const { return done_; }

  uint64_t num_records() const {
    return salvager_ ? salvager_->num_records() : scanner_.num_records();
  }
  uint64_t stream_bytes() const { return salvager_ ? salvager_->sound_bytes() : scanner_.offset(); }
  uint64_t file_bytes() const { return salvager_ ? salvager_->offset() : file_.bytes; }
  uint32_t file_crc32c() const { return file_.crc32c; }
  Joins joins() const { return inflater_ ? inflater_->joins() : Joins::kNone; }

  // What SkipDamage() has left out. A gap that has cut a compressed stream off ends at UINT64_MAX.
  const std::vector<Gap>& gaps() const { return salvager_ ? salvager_->gaps() : lost_end_; }

  // One of these two follows the last step. The bytes last as long as the scan.
  Status TakeIndex(std::unique_ptr<SeekIndex>* index);
  std::string_view FinishIndex(SeekIndexSummary* summary);

 private:
  // Sums up a file that is read from front to back.
  struct SummedFile : ReadableFile {
    Status Read(uint64_t offset, size_t size, char* out, size_t* count) const override;

    std::unique_ptr<ReadableFile> file;
    mutable uint64_t bytes = 0;
    mutable uint32_t crc32c = 0;
  };

  Status Advance();
  Status CheckThrough(uint64_t record);
  Status Inflate(char* out, size_t* count);
  bool MarkIsDue() const;

  const std::string path_;
  const ReadableOpener open_;
  const Compression compression_;
  SummedFile file_;
  std::optional<Inflater> inflater_;
  const Scanner::Visitor visit_;
  Scanner scanner_;
  std::unique_ptr<FileScan> scout_;
  Status scout_status_;
  Buffer piece_;
  bool done_ = false;

  std::optional<SeekIndexBuilder> index_;
  Restart last_mark_;
  uint64_t mark_file_bytes_ = 0;

  bool skips_damage_ = false;
  std::shared_ptr<const ReadableFile> plain_;  // The bytes that `salvager_` searches.
  std::optional<Salvager> salvager_;
  std::vector<Gap> lost_end_;
};

}  // namespace tfs

#endif  // TFS_CC_READ_FILE_SCAN_H_
