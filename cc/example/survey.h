#ifndef TFS_CC_EXAMPLE_SURVEY_H_
#define TFS_CC_EXAMPLE_SURVEY_H_

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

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
  bool unusual = false;     // In a record that protobuf accepts, but TensorFlow's parser may not.
};

// Reads Examples and SequenceExamples from any source, to learn what they hold.
class Survey {
 public:
  // Fails if the record is neither message.
  Status Add(std::string_view record);

  const std::deque<KeySummary>& keys() const { return keys_; }

 private:
  struct Known {
    KeySummary* summary;
    size_t place;  // In `entries_`, if the record that is being read has the key.
  };

  // What the record that is being read holds under one key.
  struct Entry {
    KeySummary* summary;
    uint32_t kinds = 0;
    bool present = false;
    bool split_list = false;
    uint64_t bytes = 0;
    uint64_t fewest = UINT64_MAX;
    uint64_t most = 0;
  };

  bool ReadPlain(std::string_view record);
  bool ReadEntry(std::string_view bytes, bool is_list);
  static bool ReadFeature(std::string_view feature, Entry& entry);

  std::deque<KeySummary> keys_;
  std::unordered_map<std::string_view, Known> by_key_[2];
  std::vector<Entry> entries_;
};

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_SURVEY_H_
