#ifndef TFS_CC_BASE_BYTES_H_
#define TFS_CC_BASE_BYTES_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tf_serialize needs a little-endian CPU");

namespace tfs {

// Protobuf's limit on a message.
inline constexpr uint64_t kMaxRecordBytes = (uint64_t{1} << 31) - 1;

// Readers load whole words and vectors, so they may look at this many bytes past a record's end.
inline constexpr size_t kReadSlack = 64;

// Element `index` of an array that need not be aligned, as NumPy's and Arrow's often are not.
template <typename T>
T Load(const void* array, int64_t index = 0) {
  T value;
  std::memcpy(&value, static_cast<const char*>(array) + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
char* Store(T value, char* out) {
  std::memcpy(out, &value, sizeof(T));
  return out + sizeof(T);
}

// Unlike memcpy, accepts the null pointer of an empty array.
inline char* Copy(std::string_view bytes, char* out) {
  if (!bytes.empty()) std::memcpy(out, bytes.data(), bytes.size());
  return out + bytes.size();
}

template <typename T>
std::string_view BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// A growing run of bytes that, unlike std::string, never clears what is about to be overwritten.
class Buffer {
 public:
  Buffer() = default;
  // What was moved from is empty.
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    data_ = std::move(other.data_);
    size_ = std::exchange(other.size_, 0);
    capacity_ = std::exchange(other.capacity_, 0);
    return *this;
  }

  size_t size() const { return size_; }
  size_t capacity() const { return capacity_; }
  char* data() { return data_.get(); }
  std::string_view view() const { return {data_.get(), size_}; }

  // Makes room for `bytes` more, and returns where they go. Extend() makes them count.
  char* Reserve(size_t bytes) {
    if (bytes > capacity_ - size_) Grow(std::max(size_ + bytes, capacity_ + capacity_ / 2));
    return data_.get() + size_;
  }
  void Extend(size_t bytes) { size_ += bytes; }
  void Append(std::string_view bytes) {
    Copy(bytes, Reserve(bytes.size()));
    Extend(bytes.size());
  }
  void Clear() { size_ = 0; }
  void Release() { *this = Buffer(); }

 private:
  void Grow(size_t capacity) {
    std::unique_ptr<char[]> data(new char[capacity]);
    Copy(view(), data.get());
    data_ = std::move(data);
    capacity_ = capacity;
  }

  std::unique_ptr<char[]> data_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace tfs

#endif  // TFS_CC_BASE_BYTES_H_
