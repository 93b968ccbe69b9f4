#ifndef TFS_CC_BASE_DECIMAL_H_
#define TFS_CC_BASE_DECIMAL_H_

#include <algorithm>
#include <cstdint>

#include "cc/base/bytes.h"

namespace tfs {

inline bool IsDigit(char c) { return c >= '0' && c <= '9'; }

// Returns the first digit at or after `in` if `kDigit` is set, and else the first other character.
// It may look at the bytes between `end` and `readable`, which is faster.
template <bool kDigit>
inline const char* Next(const char* in, const char* end, const char* readable) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  for (; readable - in >= 8; in += 8) {
    const uint64_t word = Load<uint64_t>(in, 0) ^ kOnes * '0';
    const uint64_t others = (((word & 0x7F * kOnes) + (0x80 - 10) * kOnes) | word) & 0x80 * kOnes;
    const uint64_t found = kDigit ? others ^ 0x80 * kOnes : others;
    const int64_t passed = found == 0 ? 8 : __builtin_ctzll(found) / 8;
    if (passed < 8 || end - in <= 8) return std::min(in + passed, end);
  }
  return std::find_if(in, end, [](char c) { return IsDigit(c) == kDigit; });
}

// What can be told quickly of a number's digits, so that few need a slow and exact look.
struct Decimal {
  struct Digits {
    int64_t significant = 0;
    uint64_t value = 0;  // It is valid only if at most 19 are significant.
  };

  // Takes the digits at `in`, and any fraction and exponent that follow them before `limit`.
  Decimal(const char* in, const char* limit, const char* readable) : first(in) {
    end = Next<false>(in, limit, readable);
    whole_digits = end - in;
    if (limit - end > 1 && *end == '.' && IsDigit(end[1])) {
      const char* const fraction = end + 1;
      end = Next<false>(fraction, limit, readable);
      fraction_digits = end - fraction;
    }
    if (limit - end > 1 && (*end | 0x20) == 'e') TakeExponent(limit);
  }

  bool is_integer() const { return fraction_digits == 0 && !has_exponent; }

  // Whether it is so short that every rule for long numbers can be passed over.
  bool is_short() const { return whole_digits + fraction_digits <= 15 && !has_exponent; }

  // The number is `digits()` times ten to this power.
  int64_t exponent() const { return stated_exponent - fraction_digits; }
  Digits digits() const;

  // Whether the nearest float64 prints as these digits. It may say no where that is hard to tell.
  bool SurelyFitsFloat64() const;

  const char* const first;
  const char* end;
  int64_t whole_digits;
  int64_t fraction_digits = 0;
  bool has_exponent = false;
  int64_t stated_exponent = 0;

 private:
  void TakeExponent(const char* limit);
};

}  // namespace tfs

#endif  // TFS_CC_BASE_DECIMAL_H_
