#ifndef TFS_CC_EXAMPLE_DECODER_H_
#define TFS_CC_EXAMPLE_DECODER_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cc/example/column_builder.h"
#include "cc/example/record_sink.h"

namespace tfs {

// Decodes Examples and SequenceExamples into columns, a batch of rows at a time.
//
// It learns which key follows which, so a key in the expected order costs one comparison, and any
// other a look-up. A record that is not in the plain form is first rewritten by Canonicalize().
// The values of keys that were not asked for are passed over unread.
//
// Each thread needs its own. Later batches reuse its memory and what it has learned.
class Decoder : public RecordSink {
 public:
  static Status Create(const std::vector<Request>& requests, std::unique_ptr<Decoder>* decoder);

  // Begins a batch, to which exactly `num_rows` records must then be added. For each direct
  // request, `direct` has the memory for its values.
  void Start(int64_t num_rows, char* const* direct);
  Status Add(const std::string_view* records, size_t count, size_t* refused) override;
  bool keeps_views() const override { return has_strings_; }

  // In the order of the requests.
  const std::deque<ColumnBuilder>& columns() const { return columns_; }

 private:
  // What to do with an entry that holds one short value.
  enum class Shortcut : uint8_t { kNone, kInt64, kFloat32, kFloat64, kNarrowInteger, kString };

  // A key that has been seen or asked for.
  struct Key {
    explicit Key(std::string_view name);
    bool Begins(const char* entry, size_t size) const;

    uint64_t head[2] = {};  // The first 16 bytes of `field`, and the mask of those that it has.
    uint64_t mask[2] = {};
    size_t field_size;
    Key* next;  // The key that followed this one last time.
    ColumnBuilder* column = nullptr;
    Shortcut shortcut = Shortcut::kNone;
    uint64_t tail = 0;  // The headers between the key and a value of no bytes.
    char* values = nullptr;
    uint64_t last_try = 0;
    ColumnBuilder* exact_for = nullptr;  // The column whose exact values the key holds.
    bool is_packed = false;
    Key* other_next;    // The one that followed it before that.
    std::string field;  // The tag, the length and the name.
  };

  Decoder();
  Key* AddKey(std::string_view name, bool is_list);
  Key* FindKey(Key* previous, const char* entry, size_t size, bool is_list, const char** value);
  bool TakeShortcut(const Key& key, const char* value, const char* end);
  bool ReadMap(const char* in, const char* end, bool is_list);
  bool AddExactValues();
  bool AddPackedValues();
  bool ReadPlain(std::string_view record);
  Status ReadUnusual(std::string_view record);

  std::deque<ColumnBuilder> columns_;
  bool has_strings_ = false;
  bool has_lists_ = false;
  bool wants_records_ = false;  // The only column holds the records themselves.

  // The first two stand for the start of each map, and the third for any key past the limit.
  std::deque<Key> keys_;
  std::unordered_map<std::string_view, Key*> by_name_[2];
  std::vector<Key*> wanted_;

  int64_t row_ = 0;
  uint64_t try_ = 0;  // Counts the attempts at records, over all batches.
  size_t num_found_ = 0;
  // The record's exact values. They wait for its end, because the keys can come in any order.
  std::vector<std::pair<ColumnBuilder*, std::string_view>> exact_values_;
  // Its packed values wait too, since their shapes may follow them.
  std::vector<std::pair<ColumnBuilder*, std::string_view>> packed_values_;
  const ColumnBuilder* failed_ = nullptr;
  std::deque<std::string> rewritten_;  // Strings may point into these records.
};

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_DECODER_H_
