#ifndef TFS_CC_BASE_DECIMAL_H_
#define TFS_CC_BASE_DECIMAL_H_

#include <cstdint>

namespace tfs {

// What can be told quickly of a number's digits, so that few need a slow and exact look.
struct Decimal {
  const char* end = nullptr;
  int64_t whole_digits = 0;
  int64_t fraction_digits = 0;
  bool has_exponent = false;
  // Its digits as one integer. It is valid only if at most 19 are significant.
  uint64_t digits = 0;
  int64_t significant = 0;
  int64_t exponent = 0;  // The number is `digits` times ten to this power.

  bool is_integer() const { return fraction_digits == 0 && !has_exponent; }

  // Whether the nearest float64 prints as these digits. It may say no where that is hard to tell.
  bool SurelyFitsFloat64() const;
};

inline bool IsDigit(char c) { return c >= '0' && c <= '9'; }

// Takes the digits at `in`, and any fraction and exponent that follow them.
Decimal ReadDecimal(const char* in, const char* end);

}  // namespace tfs

#endif  // TFS_CC_BASE_DECIMAL_H_
