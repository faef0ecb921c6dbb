#include "peer/platform/port_mapping.hpp"

#include <miniupnpc/miniupnpc.h>
#include <miniupnpc/upnpcommands.h>
#include <miniupnpc/upnperrors.h>

#include <array>
#include <condition_variable>

#include "base/change.hpp"
#include "base/errors.hpp"
#include "base/os/process.hpp"

namespace warmgrid::peer {
namespace {

using namespace std::chrono_literals;

// A peer that dies leaves its port open for no longer than this.
constexpr std::chrono::seconds lease = 20min;
constexpr int search_milliseconds = 1000;
constexpr int ports_tried = 4;
constexpr int port_is_taken = 718;

class Router {
 public:
  Router() {
    const std::unique_ptr<UPNPDev, void (*)(UPNPDev*)> found(
        upnpDiscover(search_milliseconds, nullptr, nullptr, UPNP_LOCAL_PORT_ANY, 0, 2, nullptr),
        freeUPNPDevlist);
#if MINIUPNPC_API_VERSION >= 18
    const int kind = UPNP_GetValidIGD(found.get(), &urls_, &data_, host_.data(), host_size, nullptr, 0);
#else
    const int kind = UPNP_GetValidIGD(found.get(), &urls_, &data_, host_.data(), host_size);
#endif
    if (kind == 0) fail("no router answers to UPnP");
  }
  Router(const Router&) = delete;
  Router& operator=(const Router&) = delete;
  ~Router() { FreeUPNPUrls(&urls_); }

  // Takes `outer`, or one soon after it.
  std::uint16_t map(std::uint16_t outer, std::uint16_t inner) const {
    for (int tried = 1;; ++tried, ++outer) {
      const int error =
          UPNP_AddPortMapping(urls_.controlURL, data_.first.servicetype, std::to_string(outer).c_str(),
                              std::to_string(inner).c_str(), host_.data(), "warmgrid", "TCP", nullptr,
                              std::to_string(lease.count()).c_str());
      if (error == UPNPCOMMAND_SUCCESS) return outer;
      const char* text = strupnperror(error);
      if (error != port_is_taken || tried == ports_tried)
        fail("the router refuses: {}", text != nullptr ? text : std::to_string(error));
    }
  }
  void unmap(std::uint16_t outer) const {
    UPNP_DeletePortMapping(urls_.controlURL, data_.first.servicetype, std::to_string(outer).c_str(), "TCP",
                           nullptr);
  }

 private:
  static constexpr int host_size = 64;

  UPNPUrls urls_{};
  IGDdatas data_{};
  std::array<char, host_size> host_{};  // this PC, as the router sees it
};

void keep_mapped(const std::stop_token& stop, std::uint16_t port, const PortMapping::OnChange& on_change) {
  std::optional<Router> router;
  std::pair<std::uint16_t, std::string> told;
  std::mutex mutex;
  for (std::unique_lock lock(mutex); !stop.stop_requested();) {
    decltype(told) state;
    try {
      state.first = router.emplace().map(told.first != 0 ? told.first : port, port);
    } catch (const Error& error) {
      state.second = error.what();
    }
    if (update(told, state)) on_change(state.first, state.second);
    std::condition_variable_any().wait_for(lock, stop, lease / 4, [] { return false; });
  }
  if (told.first != 0) router->unmap(told.first);
}

}  // namespace

PortMapping::PortMapping(std::uint16_t port, OnChange on_change) {
  const BlockedSignals inherited;
  thread_ = std::jthread(keep_mapped, port, std::move(on_change));
}

}  // namespace warmgrid::peer
