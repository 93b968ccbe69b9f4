#ifndef TFS_CC_COMPRESS_INFLATE_H_
#define TFS_CC_COMPRESS_INFLATE_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "cc/compress/deflate.h"
#include "cc/io/readable_file.h"

struct z_stream_s;

namespace tfs {

// Deflate cannot shrink anything by more than this.
inline constexpr uint64_t kMaxDeflateRatio = 1032;

// A place at which inflating a file can begin.
struct Restart {
  uint64_t offset = 0;       // In the inflated stream.
  uint64_t file_offset = 0;  // 0 for the file's header.
  // A scan finds restarts anywhere in a stream, and these say what inflating needs there.
  uint64_t block_bit = 0;  // The bit of the file at which the block's header begins.
  uint32_t bit = 0;        // The first one of the byte at `file_offset` that is still to be read.

  bool is_full_flush() const { return file_offset != 0 && block_bit == 0; }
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

  // `window` is what Mark() gave, and is empty for a restart that it did not find.
  Status Start(const Restart& restart, std::string_view window = {});
  // Sets `count` to less than `size` only at the end of the file, or with an error.
  Status Read(size_t size, char* out, size_t* count);
  // Passes over the bytes up to an offset, or up to the end of the file.
  Status SkipTo(uint64_t offset);
  // Like Read(), but it also stops at the first place where CanRestart() holds.
  Status ReadToRestart(size_t size, char* out, size_t* count);
  // Whether it stands between two blocks, or between two codes of a block.
  bool CanRestart() const;
  // Describes such a place. `window` gets the 32 KiB that precede it, deflated.
  Status Mark(Restart* restart, Buffer* window) const;

  uint64_t offset() const { return offset_; }
  uint64_t file_offset() const;
  Joins joins() const;
  bool ended() const { return ended_; }

 private:
  static constexpr size_t kInputBytes = 32 << 10;

  Status Refill();
  Status Step(size_t size, char* out, size_t* count);
  Status EndStream();
  Status ReadBlockHeader(uint64_t block_bit);
  Status SetWindow(std::string_view deflated);
  uint64_t next_bit() const;
  int window_bits_with_header() const;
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
  uint64_t block_bit_ = 0;
  bool headless_ = false;  // Started inside this stream, so zlib does not know of its trailer.
  bool ended_ = false;
};

}  // namespace tfs

#endif  // TFS_CC_COMPRESS_INFLATE_H_
