#ifndef TFS_CC_BASE_STREAM_COPY_H_
#define TFS_CC_BASE_STREAM_COPY_H_

#include <cstdint>
#include <string_view>

#include "cc/base/bytes.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace tfs {

// Copies to memory that is in no cache, and will not be read soon. Many bytes go around the cache,
// which spares reading each line before it is written.
inline void StreamCopy(std::string_view bytes, char* out) {
#if defined(__SSE2__)
  constexpr size_t kLeastBytes = 16 << 10, kLine = 64;
  if (bytes.size() >= kLeastBytes) {
    const size_t head = -reinterpret_cast<uintptr_t>(out) % kLine;
    out = Copy(bytes.substr(0, head), out);
    for (bytes.remove_prefix(head); bytes.size() >= kLine; bytes.remove_prefix(kLine)) {
      const auto* const from = reinterpret_cast<const __m128i*>(bytes.data());
      for (size_t i = 0; i < kLine / sizeof(__m128i); ++i, out += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(out), _mm_loadu_si128(from + i));
      }
    }
    // Other threads see such stores in order only after a fence.
    _mm_sfence();
  }
#endif
  Copy(bytes, out);
}

}  // namespace tfs

#endif  // TFS_CC_BASE_STREAM_COPY_H_
