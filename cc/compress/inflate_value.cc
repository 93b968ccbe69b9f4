#include "cc/compress/inflate_value.h"

#include <zlib.h>

#include <new>

namespace tfs {
namespace {

// Deflate cannot shrink anything by more than this.
constexpr uint64_t kMaxDeflateRatio = 1032;

}  // namespace

// Inflates into `room` bytes, and starts over at their beginning whenever they are full.
ValueInflater::Result ValueInflater::Run(std::string_view stream, uint64_t limit, uint64_t room,
                                         uint64_t* size) {
  z_stream* const state = state_.get();
  inflateReset(state);
  state->next_in = reinterpret_cast<Bytef*>(const_cast<char*>(stream.data()));
  state->avail_in = stream.size();
  for (*size = 0;;) {
    state->next_out = reinterpret_cast<Bytef*>(output_.Reserve(room));
    state->avail_out = room;
    const int code = inflate(state, Z_NO_FLUSH);
    if (code == Z_MEM_ERROR) throw std::bad_alloc();
    *size += room - state->avail_out;
    if (*size > limit) return Result::kTooLarge;
    if (code == Z_STREAM_END) return state->avail_in == 0 ? Result::kOk : Result::kDamaged;
    if (code != Z_OK) return Result::kDamaged;
  }
}

ValueInflater::Result ValueInflater::Inflate(std::string_view stream, uint64_t limit,
                                             std::string_view* value) {
  if (state_ == nullptr) {
    std::shared_ptr<z_stream> state(new z_stream(), [](z_stream* ended) {
      inflateEnd(ended);
      delete ended;
    });
    if (inflateInit(state.get()) != Z_OK) throw std::bad_alloc();
    state_ = std::move(state);
  }
  limit = std::min(limit, kMaxRecordBytes);
  const uint64_t room = std::min({limit, kUnmeasuredBytes, stream.size() * kMaxDeflateRatio}) + 1;
  uint64_t size;
  Result result = Run(stream, limit, room, &size);
  if (result == Result::kOk && size >= room) result = Run(stream, limit, size + 1, &size);
  if (result == Result::kOk) *value = {output_.data(), size};
  return result;
}

}  // namespace tfs
