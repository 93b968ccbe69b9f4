#ifndef TFS_CC_COMPRESS_INFLATE_H_
#define TFS_CC_COMPRESS_INFLATE_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "cc/compress/deflate.h"
#include "cc/io/readable_file.h"

struct z_stream_s;

namespace tfs {

// A place at which inflating a file can begin.
struct Restart {
  uint64_t offset = 0;       // In the inflated stream.
  uint64_t file_offset = 0;  // 0 for the file's header.
  // The decoder's state there. Null if the writer made a full flush there, which needs none.
  std::shared_ptr<z_stream_s> state;

  bool is_full_flush() const { return file_offset != 0 && state == nullptr; }
};

// Whether a file is several streams, one after the other. TensorFlow's reader may then drop
// records. It surely does if any follow an empty gzip member, or the first zlib stream.
enum class Joins { kNone, kRisky, kLossy };

// Inflates `size` bytes that lie `skip` bytes past a full flush, with which `input` starts. It
// needs ISA-L. If it returns false, an Inflater can do it or tell what is wrong.
bool InflateQuickly(std::string_view input, uint64_t skip, size_t size, char* out);

// Inflates a gzip or zlib file from a restart on. Joined streams are read one after the other.
// Damage is a kDataLoss, whose message names no file.
class Inflater {
 public:
  // It reads at least `input_bytes` of the file at a time.
  Inflater(const ReadableFile& file, Compression compression, size_t input_bytes = 0)
      : file_(file), compression_(compression), input_bytes_(std::max(input_bytes, kInputBytes)) {}

  Status Start(const Restart& restart);
  // Sets `count` to less than `size` only at the end of the file, or with an error.
  Status Read(size_t size, char* out, size_t* count);
  // Saves the present place, in about 40 KB.
  Status Snapshot(Restart* restart) const;

  uint64_t offset() const { return offset_; }
  uint64_t file_offset() const;
  Joins joins() const;

 private:
  static constexpr size_t kInputBytes = 32 << 10;

  Status Refill();
  Status Damaged(std::string_view problem) const;

  const ReadableFile& file_;
  const Compression compression_;
  const size_t input_bytes_;
  std::shared_ptr<z_stream_s> stream_;
  Buffer input_;
  uint64_t input_end_ = 0;  // The file offset that follows `input_`.
  uint64_t offset_ = 0;
  std::optional<uint64_t> last_join_;
  uint64_t stock_end_ = UINT64_MAX;  // Where TensorFlow stops.
  bool headless_ = false;  // Started at a full flush, so zlib does not know of the trailer.
};

}  // namespace tfs

#endif  // TFS_CC_COMPRESS_INFLATE_H_
