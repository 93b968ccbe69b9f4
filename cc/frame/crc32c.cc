#include "cc/frame/crc32c.h"

#include <array>

#include "cc/base/bytes.h"
#include "cc/base/system.h"

#if defined(__x86_64__)
#include <immintrin.h>
#define TFS_CRC_TARGET __attribute__((target("sse4.2")))
#define TFS_CLMUL_TARGET __attribute__((target("sse4.2,pclmul")))
#elif defined(__aarch64__)
#define TFS_CRC_TARGET
#endif

namespace tfs {
namespace {

// Below, a "state" is the CRC register: the complement of the CRC so far.
constexpr uint32_t kPolynomial = 0x82F63B78;

constexpr uint32_t TimesX(uint32_t state) { return state >> 1 ^ (state & 1 ? kPolynomial : 0); }

constexpr uint32_t OverX(uint32_t state) {
  return state >> 31 ? (state ^ kPolynomial) << 1 | 1 : state << 1;
}

constexpr uint32_t Multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a != 0; a <<= 1, b = TimesX(b)) product ^= a >> 31 ? b : 0;
  return product;
}

// Advances a state over a fixed number of zero bytes.
struct ZeroRun {
  uint32_t table[4][256] = {};

  explicit constexpr ZeroRun(size_t bytes) {
    uint32_t factor = 1u << 31;
    for (size_t bit = 0; bit < 8 * bytes; ++bit) factor = TimesX(factor);
    for (int place = 0; place < 4; ++place) {
      for (uint32_t byte = 0; byte < 256; ++byte) {
        table[place][byte] = Multiply(byte << 8 * place, factor);
      }
    }
  }

  uint32_t operator()(uint32_t state) const {
    return table[0][state & 0xFF] ^ table[1][state >> 8 & 0xFF] ^ table[2][state >> 16 & 0xFF] ^
           table[3][state >> 24];
  }
};

template <size_t bytes>
constexpr ZeroRun kZeroRun(bytes);

// of[place][n] advances a state over n << 8 * place zero bytes, when it is multiplied with it.
struct ZeroFactors {
  uint32_t of[4][256] = {};

  // Each is divided by x to the power of `excess`, for a product that has that much too many.
  explicit constexpr ZeroFactors(int excess) {
    uint32_t one = 1u << 31, step = 1u << 23;
    for (int bit = 0; bit < excess; ++bit) one = OverX(one);
    for (auto& factors : of) {
      factors[0] = one;
      for (int n = 1; n < 256; ++n) factors[n] = Multiply(factors[n - 1], step);
      for (int bit = 0; bit < 8; ++bit) step = Multiply(step, step);
    }
  }
};
constexpr ZeroFactors kZeroFactors(0);

// state[n] becomes the initial state after n zero bytes, so a payload can be padded at its front
// to whole words. That spares short records a loop over single bytes, and its mispredictions.
struct PaddedStarts {
  uint32_t state[8] = {~0u};

  constexpr PaddedStarts() {
    for (int n = 1; n < 8; ++n) {
      uint32_t earlier = state[n - 1];
      for (int bit = 0; bit < 8; ++bit) earlier = OverX(earlier);
      state[n] = earlier;
    }
  }
};
constexpr PaddedStarts kPaddedStarts;

// What a path does that cannot multiply in hardware.
struct WithoutMultiply {
  static constexpr bool kMultiplies = false;
  static constexpr size_t kLongFrameBytes = 4 << 10;

  static uint32_t OverZeros(uint32_t state, uint32_t bytes) {
    for (int place = 0; bytes != 0; bytes >>= 8, ++place) {
      state = Multiply(state, kZeroFactors.of[place][bytes & 0xFF]);
    }
    return state;
  }
};

struct Portable : WithoutMultiply {
  static constexpr const char* kName = "portable";
  static uint32_t Byte(uint32_t state, uint8_t byte) { return kZeroRun<1>(state ^ byte); }
  static uint32_t Word(uint32_t state, uint64_t word) {
    return kZeroRun<8>(state ^ static_cast<uint32_t>(word)) ^ kZeroRun<4>(word >> 32);
  }
};

// The instruction takes three cycles but can start one each cycle, so three streams run at once.
template <typename Step>
[[gnu::always_inline]] inline std::array<uint32_t, 3> ThreeStreams(uint32_t state, const char* data,
                                                                   size_t stream) {
  uint32_t second = 0, third = 0;
#pragma GCC unroll 2
  for (size_t i = 0; i < stream; i += 8) {
    state = Step::Word(state, Load<uint64_t>(data + i));
    second = Step::Word(second, Load<uint64_t>(data + stream + i));
    third = Step::Word(third, Load<uint64_t>(data + 2 * stream + i));
  }
  return {state, second, third};
}

// Tables join the streams, so those have a fixed length.
template <typename Step, size_t stream>
[[gnu::always_inline]] inline uint32_t FixedStreams(uint32_t state, const char*& data,
                                                    size_t& size) {
  for (; size >= 3 * stream; data += 3 * stream, size -= 3 * stream) {
    const auto [first, second, third] = ThreeStreams<Step>(state, data, stream);
    state = kZeroRun<stream>(kZeroRun<stream>(first) ^ second) ^ third;
  }
  return state;
}

template <typename Step>
[[gnu::always_inline]] inline uint32_t Advance(uint32_t state, const char* data, size_t size) {
  if constexpr (Step::kMultiplies) {
    // A record of a few hundred bytes then takes a single round.
    while (size >= 3 * Step::kMinStream) {
      const size_t stream = std::min(size / 24 * 8, Step::kMaxStream);
      state = Step::Join(ThreeStreams<Step>(state, data, stream), stream);
      data += 3 * stream;
      size -= 3 * stream;
    }
  } else {
    state = FixedStreams<Step, 1024>(state, data, size);
    state = FixedStreams<Step, 64>(state, data, size);
  }
  for (; size >= 8; data += 8, size -= 8) state = Step::Word(state, Load<uint64_t>(data));
  for (; size > 0; ++data, --size) state = Step::Byte(state, *data);
  return state;
}

template <typename Step>
[[gnu::always_inline]] inline uint32_t LengthCrc(uint64_t size) {
  return MaskCrc(~Step::Word(~0u, size));
}

// The frame's header precedes the payload, so the bytes in front of it can be read.
template <typename Step>
[[gnu::always_inline]] inline uint32_t PayloadCrc(const char* payload, uint64_t size) {
  const size_t padding = -size % 8;
  uint32_t state = kPaddedStarts.state[padding];
  if (size != 0) {
    const uint64_t first = Load<uint64_t>(payload - padding) & ~uint64_t{0} << 8 * padding;
    state = Advance<Step>(Step::Word(state, first), payload + 8 - padding, size + padding - 8);
  }
  return MaskCrc(~state);
}

template <typename Step>
[[gnu::always_inline]] inline void Seal(char* frame, char* end) {
  while (frame != end) {
    const uint64_t size = Load<uint64_t>(frame);
    char* const payload = frame + kFrameHeader;
    const uint32_t crc = PayloadCrc<Step>(payload, size);
    Store(LengthCrc<Step>(size), frame + 8);
    frame = Store(crc, payload + size);
  }
}

template <typename Step>
[[gnu::always_inline]] inline size_t CountSound(const char* const* frames, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const uint64_t size = Load<uint64_t>(frames[i]);
    const char* const payload = frames[i] + kFrameHeader;
    if (LengthCrc<Step>(size) != Load<uint32_t>(frames[i] + 8) ||
        PayloadCrc<Step>(payload, size) != Load<uint32_t>(payload + size)) {
      return i;
    }
  }
  return count;
}

template <typename Step>
[[gnu::always_inline]] inline uint32_t ExtendOverFrames(uint32_t crc, std::string_view frames) {
  for (const char *frame = frames.data(), *end = frame + frames.size(); frame != end;) {
    const uint64_t length = Load<uint64_t>(frame);
    crc = ~Advance<Step>(~crc, frame, kFrameHeader);
    const char* const footer = frame + kFrameHeader + length;
    crc = Step::OverZeros(crc, length) ^ UnmaskCrc(Load<uint32_t>(footer));
    crc = ~Advance<Step>(~crc, footer, kFrameFooter);
    frame = footer + kFrameFooter;
  }
  return crc;
}

// A template cannot take the attribute that lets a function use an instruction set.
#define TFS_DEFINE_PATH(Step, target)                                                         \
  [[gnu::flatten]] target uint32_t Extend##Step(uint32_t crc, std::string_view bytes) {       \
    return ~Advance<Step>(~crc, bytes.data(), bytes.size());                                  \
  }                                                                                           \
  [[gnu::flatten]] target void Seal##Step(char* begin, char* end) { Seal<Step>(begin, end); } \
  [[gnu::flatten]] target size_t CountSound##Step(const char* const* frames, size_t count) {  \
    return CountSound<Step>(frames, count);                                                   \
  }                                                                                           \
  [[gnu::flatten]] target uint32_t OverFrames##Step(uint32_t crc, std::string_view frames) {  \
    return ExtendOverFrames<Step>(crc, frames);                                               \
  }                                                                                           \
  constexpr CrcPath k##Step##Path = {Step::kName,      Extend##Step,     Seal##Step,          \
                                     CountSound##Step, OverFrames##Step, Step::kLongFrameBytes}

TFS_DEFINE_PATH(Portable, );

#if defined(__x86_64__)
struct Hardware : WithoutMultiply {
  static constexpr const char* kName = "sse4.2";
  static bool Supported() { return __builtin_cpu_supports("sse4.2"); }
  TFS_CRC_TARGET static uint32_t Byte(uint32_t state, uint8_t byte) {
    return _mm_crc32_u8(state, byte);
  }
  TFS_CRC_TARGET static uint32_t Word(uint32_t state, uint64_t word) {
    return _mm_crc32_u64(state, word);
  }
};

// A carry-less product, once the CRC instruction has reduced it, is too large by x to the 33rd.
constexpr ZeroFactors kClmulFactors(33);

struct Clmul : Hardware {
  static constexpr const char* kName = "sse4.2+pclmul";
  static constexpr bool kMultiplies = true;
  static constexpr size_t kLongFrameBytes = 384;
  static constexpr size_t kMinStream = 32, kMaxStream = 1024;
  // Entry n advances a state over n words of zeros.
  static constexpr auto kWordFactors = [] {
    std::array<uint32_t, 2 * kMaxStream / 8 + 1> factors = {kClmulFactors.of[0][0]};
    for (size_t n = 1; n < factors.size(); ++n)
      factors[n] = Multiply(factors[n - 1], kZeroFactors.of[0][8]);
    return factors;
  }();

  static bool Supported() { return Hardware::Supported() && __builtin_cpu_supports("pclmul"); }

  TFS_CLMUL_TARGET static uint64_t Product(uint32_t a, uint32_t b) {
    return _mm_cvtsi128_si64(_mm_clmulepi64_si128(_mm_cvtsi32_si128(a), _mm_cvtsi32_si128(b), 0));
  }
  TFS_CLMUL_TARGET static uint32_t Join(std::array<uint32_t, 3> states, size_t stream) {
    const uint64_t earlier = Product(states[0], kWordFactors[2 * stream / 8]) ^
                             Product(states[1], kWordFactors[stream / 8]);
    return Word(0, earlier) ^ states[2];
  }
  TFS_CLMUL_TARGET static uint32_t OverZeros(uint32_t state, uint32_t bytes) {
    // The factor comes first, since it need not wait for the state.
    uint32_t factor = kClmulFactors.of[0][bytes & 0xFF];
    for (int place = 1; (bytes >>= 8) != 0; ++place) {
      factor = Word(0, Product(factor, kClmulFactors.of[place][bytes & 0xFF]));
    }
    return Word(0, Product(state, factor));
  }
};

TFS_DEFINE_PATH(Clmul, TFS_CLMUL_TARGET);
#elif defined(__aarch64__)
// Assembly, because GCC and Clang spell the attribute that the intrinsics need differently.
struct Hardware : WithoutMultiply {
  static constexpr const char* kName = "armv8-crc";
  static bool Supported() { return HasArmCrc(); }
  static uint32_t Byte(uint32_t state, uint8_t byte) {
    asm(".arch_extension crc\ncrc32cb %w0, %w0, %w1" : "+r"(state) : "r"(uint32_t{byte}));
    return state;
  }
  static uint32_t Word(uint32_t state, uint64_t word) {
    asm(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(state) : "r"(word));
    return state;
  }
};
#endif

#ifdef TFS_CRC_TARGET
TFS_DEFINE_PATH(Hardware, TFS_CRC_TARGET);
#endif

}  // namespace

const std::vector<CrcPath>& CrcPaths() {
  // Never destroyed: TensorFlow's threads may outlive the static destructors.
  static const auto* const paths = [] {
    auto* found = new std::vector<CrcPath>{kPortablePath};
#ifdef TFS_CRC_TARGET
    if (Hardware::Supported()) found->push_back(kHardwarePath);
#endif
#ifdef TFS_CLMUL_TARGET
    if (Clmul::Supported()) found->push_back(kClmulPath);
#endif
    return found;
  }();
  return *paths;
}

}  // namespace tfs
