// Listeners for peers that are not trusted with the daemon's descriptors or its time. No Asio,
// Beast or OpenSSL shows here; docs/reference/configuration.md states the limits.
#pragma once

#include <filesystem>
#include <memory>

#include "common/base/result.h"
#include "daemon/server/tcp_endpoint.h"

namespace weightd::server {

class WireProtocol;  // What a listener speaks: see http.h and relay.h.

// Accepts a bounded number of connections, on a thread of its own. It starts out closed.
// Destroying it ends its connections, and waits for what they have asked of the daemon.
class Listener {
 public:
  // Fails if the certificate, the key or the clients' CA cannot be used.
  static Result<std::unique_ptr<Listener>> ForTcp(const TcpEndpoint& endpoint,
                                                  std::shared_ptr<WireProtocol> protocol);
  static std::unique_ptr<Listener> ForSocket(const std::filesystem::path& socket,
                                             std::shared_ptr<WireProtocol> protocol);
  Listener() = default;
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  virtual ~Listener() = default;

  // Takes the address, which it shares with nobody.
  virtual Status Open() = 0;
  // Gives the address up, until the next Open. The connections that it has go on.
  virtual void Close() = 0;
};

}  // namespace weightd::server
