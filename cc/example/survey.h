#ifndef TFS_CC_EXAMPLE_SURVEY_H_
#define TFS_CC_EXAMPLE_SURVEY_H_

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>

#include "cc/base/status.h"

namespace tfs {

// What the records so far hold under one key.
struct KeySummary {
  std::string key;
  bool is_list = false;  // A feature list.
  uint32_t kinds = 0;    // Bit n is set if Feature's field n was seen.
  uint64_t records = 0;  // Those that have the key, with a kind.
  uint64_t bytes = 0;
  uint64_t fewest = UINT64_MAX;  // Values in one list, or in one step.
  uint64_t most = 0;
  bool split_list = false;  // A list in several runs, of which TensorFlow reads only the first.
  uint64_t last_record = UINT64_MAX;
};

// Reads Examples and SequenceExamples from any source, to learn what they hold.
class Survey {
 public:
  // Fails if the record is neither message, or has a form that TensorFlow's parser refuses.
  Status Add(std::string_view record);

  const std::deque<KeySummary>& keys() const { return keys_; }

 private:
  bool AddEntry(std::string_view entry, bool is_list);
  KeySummary* Find(std::string_view key, bool is_list);

  std::deque<KeySummary> keys_;
  std::unordered_map<std::string_view, KeySummary*> by_key_[2];
  uint64_t num_records_ = 0;
};

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_SURVEY_H_
