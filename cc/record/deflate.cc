#include "cc/record/deflate.h"

#define ZLIB_CONST
#include <zlib.h>

namespace tfs {
namespace {

using std::string_view_literals::operator""sv;

// Raw deflate, with no header of its own.
constexpr int kRawWindowBits = -15;
constexpr int kMemoryLevel = 8;
// deflateBound() leaves out the empty block that a flush ends with.
constexpr size_t kFlushBytes = 16;

const Bytef* Bytes(std::string_view bytes) { return reinterpret_cast<const Bytef*>(bytes.data()); }

}  // namespace

Status DeflateChunk(Compression compression, int level, std::string_view history,
                    std::string_view input, bool last, DeflatedChunk* chunk) {
  const size_t room = deflateBound(nullptr, input.size()) + kFlushBytes;
  z_stream stream = {};
  stream.next_out = reinterpret_cast<Bytef*>(chunk->bytes.Reserve(room));
  stream.avail_out = room;
  stream.next_in = Bytes(input);
  stream.avail_in = input.size();
  int result =
      deflateInit2(&stream, level, Z_DEFLATED, kRawWindowBits, kMemoryLevel, Z_DEFAULT_STRATEGY);
  if (result == Z_OK && !history.empty()) {
    result = deflateSetDictionary(&stream, Bytes(history), history.size());
  }
  if (result == Z_OK) result = deflate(&stream, last ? Z_FINISH : Z_SYNC_FLUSH);
  deflateEnd(&stream);
  if (result != (last ? Z_STREAM_END : Z_OK) || stream.avail_out == 0) {
    return Status(Code::kInternal, Concat("zlib failed: ", zError(result)));
  }
  chunk->bytes.Extend(room - stream.avail_out);
  chunk->input_size = input.size();
  chunk->check = compression == Compression::kGzip ? crc32(0, Bytes(input), input.size())
                                                   : adler32(1, Bytes(input), input.size());
  return {};
}

DeflateEnvelope::DeflateEnvelope(Compression compression)
    : compression_(compression), check_(compression == Compression::kGzip ? 0 : 1) {}

std::string_view DeflateEnvelope::Header() const {
  // No name and no time, so that the same records give the same file.
  return compression_ == Compression::kGzip ? "\x1f\x8b\x08\0\0\0\0\0\0\x03"sv : "\x78\x9c"sv;
}

void DeflateEnvelope::Add(const DeflatedChunk& chunk) {
  check_ = compression_ == Compression::kGzip
               ? crc32_combine(check_, chunk.check, chunk.input_size)
               : adler32_combine(check_, chunk.check, chunk.input_size);
  size_ += chunk.input_size;
}

std::string DeflateEnvelope::Trailer() const {
  char trailer[8];
  if (compression_ == Compression::kZlib)
    return {trailer, Store(__builtin_bswap32(check_), trailer)};
  return {trailer, Store(static_cast<uint32_t>(size_), Store(check_, trailer))};
}

}  // namespace tfs
