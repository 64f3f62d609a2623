// A stuck daemon must not look healthy, and idle connections must not hold up the rest. So the
// answer depends on the daemon's loop, and a connection that is not ready costs only its socket.
#include "metrics/exporter.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <charconv>
#include <list>

#include "base/text.hpp"
#include "base/thread.hpp"
#include "metrics/exposition.hpp"

namespace vrampool {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using Request = http::request<http::empty_body>;
using Response = http::response<http::string_body>;

// For a whole exchange. Prometheus gives up after 10 s by default.
constexpr Duration connection_lifetime = 30s;
// After the daemon had no fd for a connection.
constexpr Duration accept_pause = 100ms;

struct Endpoint {
  // As in a URL: an IPv6 address is in brackets.
  std::string host;
  uint16_t port = 0;

  bool is_ipv6() const { return host.starts_with('[') && host.ends_with(']'); }
  std::string bare_host() const { return is_ipv6() ? host.substr(1, host.size() - 2) : host; }
};

Result<Endpoint> parse_endpoint(std::string_view input) {
  const std::string_view address = trim(input);
  const size_t colon = address.rfind(':');
  if (colon != std::string_view::npos) {
    // As with Prometheus's own exporters, ":9477" means every interface.
    Endpoint endpoint{.host = colon == 0 ? "0.0.0.0" : std::string(address.substr(0, colon))};
    const char* last = address.data() + address.size();
    const auto [end, code] = std::from_chars(address.data() + colon + 1, last, endpoint.port);
    const std::string host = endpoint.bare_host();
    const bool is_one_host =
        !host.empty() && host.find_first_of(endpoint.is_ipv6() ? ", []" : ", []:") == host.npos;
    if (code == std::errc{} && end == last && is_one_host) return endpoint;
  }
  return error(Status::invalid_argument,
               "the metrics address {} is not HOST:PORT; use one like 127.0.0.1:9477 or "
               "[::1]:9477, or off",
               quote(input));
}

Response respond(const Request& request, const Exporter::Source& source) {
  Response response{http::status::ok, request.version()};
  const auto target = request.target();
  if (target.substr(0, target.find('?')) != "/metrics") {
    response.result(http::status::not_found);
    response.body() = "vrampoold serves only /metrics\n";
  } else if (const std::optional<Snapshot> snapshot = source()) {
    response.body() = exposition(*snapshot);
  } else {
    response.result(http::status::service_unavailable);
    response.body() = "vrampoold is stuck or stopping\n";
  }
  response.set(http::field::content_type, "text/plain; version=0.0.4; charset=utf-8");
  response.keep_alive(false);
  response.prepare_payload();
  if (request.method() == http::verb::head) response.body().clear();
  return response;
}

// One request and its answer. The handler that is due next owns it.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  explicit Exchange(tcp::socket socket)
      : socket_(std::move(socket)), deadline_(socket_.get_executor(), connection_lifetime) {}

  void start(const Exporter::Source& source) {
    deadline_.async_wait([alive = weak_from_this()](error_code) {
      if (const auto self = alive.lock()) self->hang_up();
    });
    http::async_read(socket_, buffer_, request_,
                     [self = shared_from_this(), &source](error_code failure, size_t) {
                       if (failure) return;
                       self->response_ = respond(self->request_, source);
                       http::async_write(self->socket_, self->response_,
                                         [self](error_code, size_t) {});
                     });
  }

  void hang_up() {
    error_code ignored;
    ignored = socket_.close(ignored);
  }

 private:
  tcp::socket socket_;
  asio::steady_timer deadline_;
  boost::beast::flat_buffer buffer_;
  Request request_;
  Response response_;
};

class HttpExporter final : public Exporter {
 public:
  explicit HttpExporter(Source source) : source_(std::move(source)) {}

  ~HttpExporter() override {
    context_.stop();
    if (thread_.joinable()) thread_.join();
  }

  Result<> start(const Endpoint& endpoint) try {
    const auto found = tcp::resolver{context_}.resolve(
        endpoint.bare_host(), std::to_string(endpoint.port), tcp::resolver::numeric_service);
    // Of a name such as localhost, the IPv4 address is the one that every scraper tries.
    const auto v4 = std::find_if(found.begin(), found.end(), [](const auto& entry) {
      return entry.endpoint().address().is_v4();
    });
    acceptor_ = tcp::acceptor{context_, (v4 != found.end() ? v4 : found.begin())->endpoint()};
    address_ = text("{}:{}", endpoint.host, acceptor_.local_endpoint().port());
    accept();
    thread_ = start_thread("vrampoold-http", [this] { context_.run(); });
    return {};
  } catch (const boost::system::system_error& failure) {
    return error(Status::system,
                 "cannot serve metrics on {}:{}: {}; choose another address with --metrics-listen "
                 "or metrics_listen, or turn them off with the value off",
                 printable(endpoint.host), endpoint.port, failure.code().message());
  }

  std::string address() const override { return address_; }

 private:
  void accept() {
    acceptor_.async_accept([this](error_code failure, tcp::socket socket) {
      if (failure) {
        pause_.expires_after(accept_pause);
        return pause_.async_wait([this](error_code) { accept(); });
      }
      admit(std::make_shared<Exchange>(std::move(socket)));
      accept();
    });
  }

  // A scrape is over in moments, so the oldest connection is an idle one.
  void admit(const std::shared_ptr<Exchange>& exchange) {
    exchanges_.remove_if([](const auto& each) { return each.expired(); });
    if (exchanges_.size() >= max_connections) {
      exchanges_.front().lock()->hang_up();
      exchanges_.pop_front();
    }
    exchanges_.push_back(exchange);
    exchange->start(source_);
  }

  const Source source_;
  std::string address_;
  asio::io_context context_{1};
  tcp::acceptor acceptor_{context_};
  asio::steady_timer pause_{context_};
  // Oldest first.
  std::list<std::weak_ptr<Exchange>> exchanges_;
  std::thread thread_;
};

}  // namespace

Result<std::unique_ptr<Exporter>> Exporter::listen(const std::string& address, Source source) {
  TRY_VALUE(endpoint, parse_endpoint(address));
  auto exporter = std::make_unique<HttpExporter>(std::move(source));
  TRY(exporter->start(endpoint));
  return std::unique_ptr<Exporter>(std::move(exporter));
}

}  // namespace vrampool
