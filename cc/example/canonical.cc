#include "cc/example/canonical.h"

#include <map>
#include <vector>

#include "cc/base/text.h"
#include "cc/example/list_codec.h"
#include "cc/example/wire.h"

namespace tfs {
namespace {

using namespace wire;

enum Kind { kNoKind, kBytesList, kFloatList, kInt64List };

void AppendField(int number, std::string_view bytes, std::string& out) {
  char header[1 + 10];
  out.append(header, WriteFieldHeader(number << 3 | kDelimited, bytes.size(), header)) += bytes;
}

bool AreVarints(std::string_view bytes) {
  for (uint64_t unused; !bytes.empty();) {
    if (!TakeVarint(bytes, &unused)) return false;
  }
  return true;
}

// A Feature message, into which further ones are merged.
class List {
 public:
  bool Merge(std::string_view feature) {
    return ForEachField(feature, [this](const Field& list) {
      if (list.type != kDelimited || list.number > kInt64List) return true;
      // The kinds are a oneof, so another kind replaces what was there.
      if (list.number != kind_) payload_.clear();
      kind_ = list.number;
      return ForEachField(list.bytes, [this](const Field& value) { return AddValues(value); });
    });
  }

  std::string Serialize() const {
    std::string list, feature;
    if (kind_ != kBytesList && !payload_.empty()) AppendField(1, payload_, list);
    if (kind_ != kNoKind) AppendField(kind_, kind_ == kBytesList ? payload_ : list, feature);
    return feature;
  }

  bool AsScalar(std::string* value) const {
    std::string_view rest = payload_;
    if (kind_ == kFloatList) {
      *value = rest == std::string_view("\0\0\0\x80", 4) ? std::string(4, '\0') : payload_;
      return rest.size() == sizeof(float);
    }
    Field string;
    uint64_t number;
    if (kind_ == kBytesList ? !TakeField(rest, &string) : !TakeVarint(rest, &number)) return false;
    *value = kind_ == kBytesList
                 ? string.bytes
                 : std::string_view(reinterpret_cast<char*>(&number), sizeof(number));
    return rest.empty();
  }

 private:
  bool AddValues(const Field& field) {
    if (kind_ == kBytesList) {
      if (field.IsMessage(1)) AppendField(1, field.bytes, payload_);
      return true;
    }
    const bool floats = kind_ == kFloatList;
    const bool unpacked = field.number == 1 && field.type == (floats ? kFixed32 : kVarint);
    if (!field.IsMessage(1) && !unpacked) return true;
    payload_ += field.bytes;
    return floats ? field.bytes.size() % sizeof(float) == 0 : AreVarints(field.bytes);
  }

  uint64_t kind_ = kNoKind;
  std::string payload_;
};

// From each key to its serialized Feature or FeatureList.
using Map = std::map<std::string_view, std::string>;

bool AddEntry(std::string_view entry, bool is_list, Map& map) {
  std::string_view key;
  List feature;
  std::string steps;
  const auto add_step = [&steps](const Field& field) {
    if (!field.IsMessage(1)) return true;
    List step;
    if (!step.Merge(field.bytes)) return false;
    AppendField(1, step.Serialize(), steps);
    return true;
  };
  const bool sound = ForEachField(entry, [&](const Field& field) {
    if (field.IsMessage(1)) return IsUtf8(key = field.bytes);
    if (!field.IsMessage(2)) return true;
    return is_list ? ForEachField(field.bytes, add_step) : feature.Merge(field.bytes);
  });
  map[key] = is_list ? std::move(steps) : feature.Serialize();
  return sound;
}

}  // namespace

bool FindScalar(std::string_view record, std::string_view key, std::string* value) {
  std::string_view found;
  const auto look_at = [&](const Field& entry) {
    if (!entry.IsMessage(1)) return true;
    std::string_view name;
    const bool sound = ForEachField(entry.bytes, [&](const Field& field) {
      if (field.IsMessage(1)) name = field.bytes;
      return true;
    });
    if (name == key) found = entry.bytes;
    return sound;
  };
  List feature;
  const auto in_context = [&](const Field& map) {
    return !map.IsMessage(1) || ForEachField(map.bytes, look_at);
  };
  const auto merge = [&](const Field& field) {
    return !field.IsMessage(2) || feature.Merge(field.bytes);
  };
  return ForEachField(record, in_context) && ForEachField(found, merge) && feature.AsScalar(value);
}

bool Canonicalize(std::string_view record, bool with_lists, std::string* out) {
  Map maps[2];
  bool recognised = record.empty();
  const bool sound = ForEachField(record, [&](const Field& map) {
    if (!map.IsMessage(1) && !map.IsMessage(2)) return true;
    recognised = true;
    if (map.number == 2 && !with_lists) return true;
    return ForEachField(map.bytes, [&](const Field& entry) {
      return !entry.IsMessage(1) || AddEntry(entry.bytes, map.number == 2, maps[map.number - 1]);
    });
  });
  if (!sound || !recognised) return false;
  out->clear();
  for (int number = 1; number <= 1 + with_lists; ++number) {
    std::string entries, entry;
    for (const auto& [key, value] : maps[number - 1]) {
      entry.clear();
      AppendField(1, key, entry);
      AppendField(2, value, entry);
      AppendField(1, entry, entries);
    }
    AppendField(number, entries, *out);
  }
  return true;
}

}  // namespace tfs
