#ifndef TFS_CC_BASE_BACKGROUND_H_
#define TFS_CC_BASE_BACKGROUND_H_

#include <functional>

namespace tfs {

// Queues work that mostly waits, such as a download, for a few threads that the process shares.
// The work is only ever an offer to help: it may be dropped, as it is in a forked child, so
// whoever needs its result must be able to do it too. It must not throw.
void OfferToBackground(std::function<void()> work) noexcept;

}  // namespace tfs

#endif  // TFS_CC_BASE_BACKGROUND_H_
