#ifndef TFS_CC_EXAMPLE_CANONICAL_H_
#define TFS_CC_EXAMPLE_CANONICAL_H_

#include <string>
#include <string_view>

namespace tfs {

inline constexpr char kNotAnExample[] =
    "it is not a tf.train.Example or tf.train.SequenceExample. A Reader with raw=True gives the "
    "bytes of any record";

// Protobuf accepts many spellings of one message: unknown fields, repeated keys, a value before
// its key, lists that are unpacked or come in several runs. This rewrites any of them in the plain
// form that the encoder writes, with the values that protobuf would give.
//
// Returns false if protobuf would refuse the record, or if it has only unknown fields. Without
// `with_lists` the feature lists are passed over unread, as in an Example.
bool Canonicalize(std::string_view record, bool with_lists, std::string* out);

// Sets `value` to the one value that protobuf would give for a key of the context: a string's
// bytes, or a number as an int64 or a float32 with no negative zero. Returns false if there is
// none, or there are more.
bool FindScalar(std::string_view record, std::string_view key, std::string* value);

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_CANONICAL_H_
