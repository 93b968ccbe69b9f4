#include "cc/compress/deflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include "cc/compress/deflate_libraries.h"

namespace tfs {
namespace {

using std::string_view_literals::operator""sv;

// Raw deflate, with no header of its own.
constexpr int kRawWindowBits = -15;
constexpr int kMemoryLevel = 8;
// ISA-L's levels 1 and 2 compress about as well as zlib's. It has none that match the higher ones.
constexpr int kMaxIsalLevel = 2;
constexpr size_t kIsalScratchBytes = 384 << 10;
constexpr uint16_t kIsalSyncFlush = 1;

const Bytef* Bytes(std::string_view bytes) { return reinterpret_cast<const Bytef*>(bytes.data()); }

// No library spends more than nine bits on a byte, beside the headers of its blocks.
size_t RoomFor(std::string_view input) { return input.size() + input.size() / 4 + 1024; }

Status DeflateWithZlib(const Zlib& zlib, int level, std::string_view history,
                       std::string_view input, bool last, Buffer* out) {
  const size_t room = RoomFor(input);
  z_stream stream = {};
  stream.next_out = reinterpret_cast<Bytef*>(out->Reserve(room));
  stream.avail_out = room;
  stream.next_in = Bytes(input);
  stream.avail_in = input.size();
  int result = zlib.deflate_init(&stream, level, Z_DEFLATED, kRawWindowBits, kMemoryLevel,
                                 Z_DEFAULT_STRATEGY, zlib.version, zlib.stream_size);
  if (result == Z_OK && !history.empty()) {
    result = zlib.deflate_set_dictionary(&stream, Bytes(history), history.size());
  }
  if (result == Z_OK) result = zlib.deflate(&stream, last ? Z_FINISH : Z_SYNC_FLUSH);
  zlib.deflate_end(&stream);
  if (result != (last ? Z_STREAM_END : Z_OK) || stream.avail_out == 0) {
    return Status(Code::kInternal, Concat("zlib failed: ", zError(result)));
  }
  out->Extend(room - stream.avail_out);
  return {};
}

Status DeflateWithIsal(const Isal& isal, int level, std::string_view history,
                       std::string_view input, bool last, Buffer* out) {
  struct Memory {
    Isal::DeflateState state;
    char scratch[kIsalScratchBytes];
  };
  thread_local const std::unique_ptr<Memory> memory = std::make_unique<Memory>();
  Isal::DeflateState& state = memory->state;
  const size_t room = RoomFor(input);
  isal.deflate_init(&state);
  state.input = input.data();
  state.input_size = input.size();
  state.output = out->Reserve(room);
  state.output_size = room;
  state.level = level;
  state.scratch = memory->scratch;
  state.scratch_size = kIsalScratchBytes;
  state.is_last = last;
  state.flush = last ? 0 : kIsalSyncFlush;
  int result = 0;
  if (!history.empty())
    result = isal.deflate_set_dictionary(&state, history.data(), history.size());
  if (result == 0) result = isal.deflate(&state);
  if (result != 0 || state.input_size != 0 || state.output_size == 0) {
    return Status(Code::kInternal, Concat("ISA-L failed with the code ", result));
  }
  out->Extend(room - state.output_size);
  return {};
}

}  // namespace

Status DeflateChunk(Compression compression, int level, std::string_view history,
                    std::string_view input, bool last, DeflatedChunk* chunk) {
  const auto& [zlib, isal] = TheDeflateLibraries();
  TFS_RETURN_IF_ERROR(isal.deflate && level > 0 && level <= kMaxIsalLevel && !input.empty()
                          ? DeflateWithIsal(isal, level, history, input, last, &chunk->bytes)
                          : DeflateWithZlib(zlib, level, history, input, last, &chunk->bytes));
  chunk->input_size = input.size();
  chunk->check = compression == Compression::kGzip ? zlib.crc32(0, Bytes(input), input.size())
                                                   : zlib.adler32(1, Bytes(input), input.size());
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
