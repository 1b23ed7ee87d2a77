#include "daemon/service/config/listeners.h"

#include <boost/asio/ip/address.hpp>
#include <limits>

#include "common/base/text.h"
#include "common/os/file.h"
#include "daemon/service/config/converters.h"
#include "daemon/service/config/pem.h"

namespace weightd::service::config {
namespace {

namespace ip = boost::asio::ip;

struct SocketAddress {
  ip::address host;
  uint16_t port;
};

std::optional<ip::address> ParseHost(std::string_view text) {
  if (Lowercase(text) == "localhost") return ip::address_v4::loopback();
  const bool in_brackets = text.starts_with('[') && text.ends_with(']');
  if (in_brackets) text = text.substr(1, text.size() - 2);
  boost::system::error_code error;
  ip::address host = ip::make_address(std::string(text), error);
  if (error || host.is_v6() != in_brackets) return std::nullopt;
  if (host.is_v6() && host.to_v6().is_v4_mapped()) {
    return ip::make_address_v4(ip::v4_mapped, host.to_v6());
  }
  return host;
}

Result<SocketAddress> AsSocketAddress(const Value& value) {
  const std::string text(Trim(TRY(AsTextOrInteger(value))));
  const size_t colon = text.rfind(':');
  const std::optional<ip::address> host = ParseHost(text.substr(0, colon));
  if (colon == std::string::npos || !host) {
    return Fail(Code::kInvalid,
                R"({} is not a numeric address and a port; write one like "127.0.0.1:7470" or )"
                R"("[::1]:7470", or "0.0.0.0:7470" for every interface)",
                Quoted(text));
  }
  const uint64_t port = ParseNumber(text.substr(colon + 1)).value_or(0);
  if (port == 0 || port > std::numeric_limits<uint16_t>::max()) {
    return Fail(Code::kInvalid, "{} has no valid port; give one from 1 to 65535", Quoted(text));
  }
  return SocketAddress{*host, static_cast<uint16_t>(port)};
}

// The text of the file that a value names.
struct AsPem {
  Status (*check)(std::string_view pem);

  Result<std::string> operator()(const Value& value) const {
    const std::filesystem::path path = TRY(AsPath(value));
    std::string pem = TRY(os::ReadSmallFile(path, 4 * kMiB).About(Quoted(path.string())));
    TRY(check(pem).About(Quoted(path.string())));
    return pem;
  }
};

void ReadTls(const Section& listener, server::TcpEndpoint& endpoint) {
  const auto needs = [&](std::string_view key, std::string_view other) {
    if (!listener.Has(key) || listener.Has(other)) return;
    listener.Fault(key, fmt::format("{} needs {}; add it to this table", key, other));
  };
  needs("tls_certificate", "tls_key");
  needs("tls_key", "tls_certificate");
  needs("tls_client_ca", "tls_certificate");

  endpoint.certificate = listener.Get("tls_certificate", AsPem{CheckCertificates}).value_or("");
  endpoint.key = listener.Get("tls_key", AsPem{CheckPrivateKey}).value_or("");
  endpoint.client_ca = listener.Get("tls_client_ca", AsPem{CheckCertificates}).value_or("");
  if (endpoint.certificate.empty() || endpoint.key.empty()) return;
  if (!KeyMatches(endpoint.key, endpoint.certificate)) {
    listener.Fault("tls_key",
                   "tls_key does not match tls_certificate; give the key that the certificate was "
                   "issued for, and put the host's own certificate first in a chain");
  }
  if (!IsStrongEnough(endpoint.certificate)) {
    listener.Fault("tls_certificate", "its key or signature is too weak; have another one issued");
  }
  if (!IsInDate(endpoint.certificate)) {
    listener.Warn("tls_certificate", "the certificate has expired, or is not valid yet",
                  "renew it and reload, or set this host's clock");
  }
}

void RefuseKeyBeneathRoots(const Section& listener, const Settings& settings) {
  const Value* value = listener.Find("tls_key");
  if (value == nullptr || !settings.group) return;
  const Result<std::filesystem::path> key = AsPath(*value);
  for (const std::filesystem::path& root : settings.model_roots) {
    if (!key.ok() || std::ranges::mismatch(root, *key).in1 != root.end()) continue;
    listener.Fault(
        "tls_key",
        fmt::format("tls_key lies in the model root {}, where any member could load it; move it",
                    Quoted(root.string())));
  }
}

std::optional<server::TcpEndpoint> ReadListener(const Section& top, std::string_view key,
                                                const Settings& settings, Findings& findings) {
  const Value* table = top.Find(key);
  if (table == nullptr) return std::nullopt;
  if (table->kind != Value::Kind::kTable) {
    top.Fault(key, fmt::format(R"({0} is one table; write a line [{0}], and below it )"
                               R"(listen = "127.0.0.1:PORT")",
                               key));
    return std::nullopt;
  }
  const Section listener(*table, Scope::kListener, findings);
  if (!listener.Has("listen")) {
    top.Fault(key, fmt::format(R"([{}] has no address; add listen = "127.0.0.1:PORT", or remove )"
                               "the table",
                               key));
  }
  server::TcpEndpoint endpoint;
  ReadTls(listener, endpoint);
  RefuseKeyBeneathRoots(listener, settings);
  const std::optional<SocketAddress> address = listener.Get("listen", AsSocketAddress);
  if (!address) return std::nullopt;
  endpoint.address = address->host.to_string();
  endpoint.port = address->port;
  if (!address->host.is_loopback() && !listener.Has("tls_certificate")) {
    listener.Fault("listen", fmt::format("{} is beyond loopback, which needs TLS; add "
                                         "tls_certificate and tls_key, or listen on 127.0.0.1",
                                         endpoint.address));
  }
  return endpoint;
}

bool Covers(const server::TcpEndpoint& wide, const server::TcpEndpoint& other) {
  const bool other_is_v4 = other.address.find(':') == std::string::npos;
  return wide.port == other.port && (wide.address == other.address || wide.address == "::" ||
                                     (wide.address == "0.0.0.0" && other_is_v4));
}

}  // namespace

void ReadListeners(const Section& top, Settings& settings, Findings& findings) {
  const auto& grpc = settings.grpc = ReadListener(top, "grpc", settings, findings);
  const auto& metrics = settings.metrics = ReadListener(top, "metrics", settings, findings);
  if (grpc && metrics && (Covers(*grpc, *metrics) || Covers(*metrics, *grpc))) {
    top.Fault(
        "metrics",
        fmt::format("[metrics] and [grpc] both listen on port {}; give each its own", grpc->port));
  }
}

}  // namespace weightd::service::config
