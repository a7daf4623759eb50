#include "data/chat/jinja_process.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "core/python.hpp"
#include "core/resources.hpp"

namespace keel::chat {

std::string_view JinjaProcess::script() { return resource("src/data/chat/render.py").value(); }

void JinjaProcess::start(const std::string& context) {
  const std::string need = context + ": chat templates need Jinja2";
  const Strings command = python_command(script(), {"jinja2", need.c_str(), "`python3 -m pip install jinja2`", true});
  std::array<int, 2> ends{};
  const bool opened = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0;
  require(opened, context, ": cannot open a connection to python3: ", std::generic_category().message(errno));
  socket_ = ends[0];
  python_.emplace(command, ends[1]);
  close(ends[1]);
}

JinjaProcess::~JinjaProcess() {
  if (socket_ >= 0) close(socket_);
}

void JinjaProcess::report_end(const std::string& context) {
  ChildResult end = python_->wait();
  close(std::exchange(socket_, -1));
  require(end.exit_code != 128 + SIGPROF, context, ": it has not finished after ", kRenderSeconds,
          " seconds; look for a loop that does not end");
  end.err.erase(end.err.find_last_not_of('\n') + 1);
  throw InputError(context, ": python3 ended with code ", end.exit_code, ": ", end.err.substr(end.err.rfind('\n') + 1),
                   ". Chat templates need Python 3.9 and Jinja2 3.1.6, or later ones");
}

Json JinjaProcess::call(const Json& request, const std::string& context) {
  if (socket_ < 0) start(context);
  const std::string line = json_text(request, -1) + "\n";
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t count = send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) report_end(context);
    if (count > 0) rest.remove_prefix(count);
  }
  std::string reply;
  std::array<char, 1 << 14> buffer{};
  while (!reply.ends_with('\n')) {
    const ssize_t count = recv(socket_, buffer.data(), buffer.size(), 0);
    if (count == 0 || (count < 0 && errno != EINTR)) report_end(context);
    if (count > 0) reply.append(buffer.data(), count);
  }
  Json answer = parse_json(reply, context + ": the reply of python3");
  if (answer.contains("error")) throw InputError(context, ": ", answer["error"].get<std::string>());
  return std::move(answer["result"]);
}

}  // namespace keel::chat
