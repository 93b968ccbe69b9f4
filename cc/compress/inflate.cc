#include "cc/compress/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include "cc/compress/deflate_libraries.h"

namespace tfs {
namespace {

constexpr size_t kMaxStepBytes = 1 << 30;
// No block's header is longer than about 600 bytes.
constexpr size_t kBlockHeaderBytes = 1 << 10;
// The parts of `data_type`, which zlib sets whenever inflate() returns.
constexpr int kUnusedBits = 63, kInLastBlock = 64, kAtBlockEnd = 128, kAfterBlockHeader = 256;

const Zlib& TheZlib() { return TheDeflateLibraries().zlib; }

std::shared_ptr<z_stream> NewStream() {
  return {new z_stream{}, [](z_stream* stream) {
            TheZlib().inflate_end(stream);
            delete stream;
          }};
}

Status Checked(int result) {
  if (result == Z_OK) return {};
  return Status(result == Z_MEM_ERROR ? Code::kResourceExhausted : Code::kInternal,
                Concat("zlib failed: ", zError(result)));
}

Status Begin(z_stream* stream, int window_bits) {
  return Checked(
      TheZlib().inflate_init(stream, window_bits, TheZlib().version, TheZlib().stream_size));
}

// Drops the bits that the stream holds, and those before `bit` in the first byte of its input.
Status SkipToBit(z_stream* stream, uint32_t bit) {
  TFS_RETURN_IF_ERROR(Checked(TheZlib().inflate_prime(stream, -1, 0)));
  if (bit == 0 || stream->avail_in == 0) return {};
  --stream->avail_in;
  return Checked(TheZlib().inflate_prime(stream, 8 - bit, *stream->next_in++ >> bit));
}

// How many bits of the present code have been read. It is negative outside a block of codes.
long BitsOfCode(z_stream* stream) { return TheZlib().inflate_mark(stream) >> 16; }

}  // namespace

bool InflateQuickly(std::string_view input, uint64_t skip, size_t size, char* out) {
  const Isal& isal = TheDeflateLibraries().isal;
  if (std::max(input.size(), size) > kMaxStepBytes) return false;
  struct Memory {
    Isal::InflateState state;
    char skipped[kRestartBytes];
  };
  thread_local const std::unique_ptr<Memory> memory = std::make_unique<Memory>();
  Isal::InflateState& state = memory->state;
  isal.inflate_init(&state);
  state.input = input.data();
  state.input_size = input.size();
  const auto fill = [&](char* output, size_t output_size) {
    state.output = output;
    state.output_size = output_size;
    return isal.inflate(&state) == 0 && state.output_size == 0;
  };
  for (; skip > 0; skip -= std::min<uint64_t>(skip, kRestartBytes)) {
    if (!fill(memory->skipped, std::min<uint64_t>(skip, kRestartBytes))) return false;
  }
  return fill(out, size);
}

int Inflater::window_bits_with_header() const {
  return MAX_WBITS + (compression_ == Compression::kGzip ? 16 : 0);
}

Status Inflater::Start(const Restart& restart, std::string_view window) {
  stream_ = NewStream();
  offset_ = restart.offset;
  input_end_ = restart.file_offset;
  headless_ = restart.file_offset != 0;
  ended_ = false;
  TFS_RETURN_IF_ERROR(Begin(stream_.get(), headless_ ? -MAX_WBITS : window_bits_with_header()));
  if (restart.block_bit == 0) return {};
  TFS_RETURN_IF_ERROR(SetWindow(window));
  if (restart.block_bit != restart.file_offset * 8 + restart.bit) {
    TFS_RETURN_IF_ERROR(ReadBlockHeader(restart.block_bit));
  }
  TFS_RETURN_IF_ERROR(Refill());
  return SkipToBit(stream_.get(), restart.bit);
}

Status Inflater::SetWindow(std::string_view deflated) {
  if (deflated.empty()) return {};
  Bytef window[kDeflateWindow];
  const std::shared_ptr<z_stream> stream = NewStream();
  TFS_RETURN_IF_ERROR(Begin(stream.get(), -MAX_WBITS));
  stream->next_in = reinterpret_cast<const Bytef*>(deflated.data());
  stream->avail_in = deflated.size();
  stream->next_out = window;
  stream->avail_out = sizeof(window);
  if (TheZlib().inflate(stream.get(), Z_FINISH) != Z_STREAM_END) {
    return Damaged("its index has a window that cannot be inflated");
  }
  const uint32_t size = sizeof(window) - stream->avail_out;
  return Checked(TheZlib().inflate_set_dictionary(stream_.get(), window, size));
}

// Gives zlib the block's code tables. Some compressors make one block of a whole file, so it would
// not do to restart only between blocks.
Status Inflater::ReadBlockHeader(uint64_t block_bit) {
  char header[kBlockHeaderBytes];
  size_t count;
  TFS_RETURN_IF_ERROR(file_.Read(block_bit / 8, sizeof(header), header, &count));
  Bytef unused;
  stream_->next_in = reinterpret_cast<const Bytef*>(header);
  stream_->avail_in = count;
  stream_->next_out = &unused;
  stream_->avail_out = 0;
  TFS_RETURN_IF_ERROR(SkipToBit(stream_.get(), block_bit % 8));
  // A new stream stands at a block's end, where the first call may return at once.
  for (int call = 0; call < 2 && !(stream_->data_type & kAfterBlockHeader); ++call) {
    TheZlib().inflate(stream_.get(), Z_TREES);
  }
  stream_->avail_in = 0;
  if (stream_->data_type & kAfterBlockHeader) return {};
  return Damaged("no block begins where its index says");
}

uint64_t Inflater::next_bit() const {
  return file_offset() * 8 - (stream_->data_type & kUnusedBits);
}

uint64_t Inflater::file_offset() const { return input_end_ - stream_->avail_in; }

Joins Inflater::joins() const {
  return offset_ > stock_end_ ? Joins::kLossy : last_join_ ? Joins::kRisky : Joins::kNone;
}

bool Inflater::CanRestart() const {
  if (ended_ || block_bit_ == 0) return false;
  if (stream_->data_type & kAtBlockEnd) return !(stream_->data_type & kInLastBlock);
  // The low half counts the bytes that the present code has already given.
  const long mark = TheZlib().inflate_mark(stream_.get());
  return mark > 0 && (mark & 0xFFFF) == 0;
}

Status Inflater::Mark(Restart* restart, Buffer* window) const {
  const bool is_in_block = !(stream_->data_type & kAtBlockEnd);
  const uint64_t bit = next_bit() - (is_in_block ? BitsOfCode(stream_.get()) : 0);
  *restart = {offset_, bit / 8, block_bit_, static_cast<uint32_t>(bit % 8)};
  char bytes[kDeflateWindow];
  uint32_t size = 0;
  TFS_RETURN_IF_ERROR(Checked(
      TheZlib().inflate_get_dictionary(stream_.get(), reinterpret_cast<Bytef*>(bytes), &size)));
  window->Clear();
  if (size == 0) return {};
  DeflatedChunk chunk;
  TFS_RETURN_IF_ERROR(DeflateChunk(compression_, 1, "", {bytes, size}, true, &chunk));
  window->Append(chunk.bytes.view());
  return {};
}

Status Inflater::Refill() {
  if (stream_->avail_in != 0) return {};
  char* const input = input_.Reserve(input_bytes_);
  size_t count;
  TFS_RETURN_IF_ERROR(file_.Read(input_end_, input_bytes_, input, &count));
  input_end_ += count;
  stream_->next_in = reinterpret_cast<const Bytef*>(input);
  stream_->avail_in = count;
  return {};
}

// Inflates up to the end of a block at most, and adds to `count`.
Status Inflater::Step(size_t size, char* out, size_t* count) {
  TFS_RETURN_IF_ERROR(Refill());
  size = std::min(size, kMaxStepBytes);
  const bool has_input = stream_->avail_in != 0;
  const int state_before = stream_->data_type;
  stream_->next_out = reinterpret_cast<Bytef*>(out);
  stream_->avail_out = size;
  const int result = TheZlib().inflate(stream_.get(), Z_BLOCK);
  *count += size - stream_->avail_out;
  offset_ += size - stream_->avail_out;
  if (result == Z_STREAM_END) return EndStream();
  if (result == Z_MEM_ERROR) return Checked(result);
  if (result != Z_OK && result != Z_BUF_ERROR) {
    return Damaged(stream_->msg ? stream_->msg : zError(result));
  }
  // A block can end within bits that were read before, which zlib does not count as progress.
  if (result == Z_BUF_ERROR && !has_input && stream_->data_type == state_before) {
    return Damaged("it is cut short");
  }
  if (stream_->data_type & kAtBlockEnd) block_bit_ = next_bit();
  return {};
}

Status Inflater::EndStream() {
  if (std::exchange(headless_, false)) {
    const uint64_t trailer_bytes = compression_ == Compression::kGzip ? 8 : 4;
    const uint64_t end = (next_bit() + 7) / 8 + trailer_bytes;
    if (end >= file_offset() && end <= input_end_) {
      stream_->next_in += end - file_offset();
      stream_->avail_in = input_end_ - end;
    } else {
      stream_->avail_in = 0;
      input_end_ = end;
    }
  }
  TFS_RETURN_IF_ERROR(Refill());
  ended_ = stream_->avail_in == 0;
  if (ended_) return {};
  if (compression_ == Compression::kZlib || offset_ == last_join_.value_or(0)) {
    stock_end_ = std::min(stock_end_, offset_);
  }
  last_join_ = offset_;
  block_bit_ = 0;
  return Checked(TheZlib().inflate_reset(stream_.get(), window_bits_with_header()));
}

Status Inflater::Read(size_t size, char* out, size_t* count) {
  for (*count = 0; *count < size && !ended_;) {
    TFS_RETURN_IF_ERROR(Step(size - *count, out + *count, count));
  }
  // If the stream's checksum comes next, it is checked now.
  while (size != 0 && !headless_ && !ended_ && (stream_->data_type & kAtBlockEnd)) {
    TFS_RETURN_IF_ERROR(Step(0, out + *count, count));
  }
  return {};
}

Status Inflater::SkipTo(uint64_t offset) {
  Buffer skipped;
  while (offset_ < offset && !ended_) {
    const size_t size = std::min<uint64_t>(offset - offset_, 4 * kDeflateWindow);
    size_t count;
    TFS_RETURN_IF_ERROR(Read(size, skipped.Reserve(size), &count));
  }
  return {};
}

Status Inflater::ReadToRestart(size_t size, char* out, size_t* count) {
  for (*count = 0; *count < size && !ended_ && !CanRestart();) {
    // zlib stops between two codes only if the output fills up there. A code gives 258 bytes at
    // most.
    const bool is_in_code = BitsOfCode(stream_.get()) >= 0;
    TFS_RETURN_IF_ERROR(Step(is_in_code ? 1 : size - *count, out + *count, count));
  }
  return {};
}

Status Inflater::Damaged(std::string_view problem) const {
  return DataLoss("the ", compression_ == Compression::kGzip ? "GZIP" : "ZLIB",
                  " stream is damaged: ", problem);
}

}  // namespace tfs
