#ifndef TFS_CC_BASE_STATUS_H_
#define TFS_CC_BASE_STATUS_H_

#include <exception>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace tfs {

// The numbers are TensorFlow's. OUT_OF_RANGE is left out on purpose: input loops mistake it for
// the end of the data.
enum class Code {
  kOk = 0,
  kCancelled = 1,
  kUnknown = 2,
  kInvalidArgument = 3,
  kNotFound = 5,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kNullInList = 12,  // Python adds advice to this one. No op returns it.
  kInternal = 13,
  kDataLoss = 15,
};

// Success, or an error with its message. Success costs one null pointer.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(Code code, std::string message, int error_number = 0)
      : error_(std::make_shared<Error>(Error{code, std::move(message), error_number})) {}

  bool ok() const { return error_ == nullptr; }
  Code code() const { return ok() ? Code::kOk : error_->code; }
  const char* message() const { return ok() ? "" : error_->message.c_str(); }
  // The errno of a failed file operation, or 0.
  int error_number() const { return ok() ? 0 : error_->error_number; }

 private:
  struct Error {
    Code code;
    std::string message;
    int error_number;
  };
  std::shared_ptr<const Error> error_;
};

#define TFS_RETURN_IF_ERROR(expression)                                               \
  do {                                                                                \
    if (::tfs::Status tfs_status = (expression); !tfs_status.ok()) return tfs_status; \
  } while (false)

// Joins strings and integers.
template <typename... Parts>
std::string Concat(const Parts&... parts) {
  std::string text;
  const auto append = [&text](const auto& part) {
    if constexpr (std::is_integral_v<std::decay_t<decltype(part)>>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

template <typename... Parts>
[[gnu::cold, gnu::noinline]] Status InvalidArgument(const Parts&... parts) {
  return Status(Code::kInvalidArgument, Concat(parts...));
}

template <typename... Parts>
[[gnu::cold, gnu::noinline]] Status DataLoss(const Parts&... parts) {
  return Status(Code::kDataLoss, Concat(parts...));
}

// Runs `body` and turns an exception into a Status. It goes wherever C or a thread calls us.
template <typename Body>
Status Guarded(Body&& body) noexcept {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return Status(Code::kResourceExhausted, "out of memory");
  } catch (const std::exception& error) {
    return Status(Code::kInternal, error.what());
  }
}

}  // namespace tfs

#endif  // TFS_CC_BASE_STATUS_H_
