// One gzip or zlib stream, made of chunks that are deflated independently, as pigz does it.
// It must be one stream: TensorFlow's reader can silently drop records between gzip members.

#ifndef TFS_CC_COMPRESS_DEFLATE_H_
#define TFS_CC_COMPRESS_DEFLATE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "cc/base/bytes.h"
#include "cc/base/status.h"

namespace tfs {

enum class Compression : int32_t { kNone = 0, kGzip = 1, kZlib = 2 };

// The most history that deflate can refer to.
inline constexpr size_t kDeflateWindow = 32 << 10;

// A shard's stream starts afresh after about this many bytes, so that a reader can enter it there.
inline constexpr size_t kRestartBytes = 256 << 10;

struct DeflatedChunk {
  Buffer bytes;
  uint32_t check = 0;  // The format's checksum of the input.
  size_t input_size = 0;
};

// `history` is what precedes `input` in the stream. Safe from any number of threads.
Status DeflateChunk(Compression compression, int level, std::string_view history,
                    std::string_view input, bool last, DeflatedChunk* chunk);

// What goes before the first chunk and after the last.
class DeflateEnvelope {
 public:
  explicit DeflateEnvelope(Compression compression);

  std::string_view Header() const;
  // Takes every chunk, in order.
  void Add(const DeflatedChunk& chunk);
  std::string Trailer() const;
  // How much input the chunks so far hold.
  uint64_t size() const { return size_; }

 private:
  Compression compression_;
  uint32_t check_;
  uint64_t size_ = 0;
};

}  // namespace tfs

#endif  // TFS_CC_COMPRESS_DEFLATE_H_
