// promptfoo reports to its makers that telemetry is off. This refuses every connection but those to loopback.
const net = require("node:net");

const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...given) {
  const options = [given].flat(2)[0];
  if (options.host === "127.0.0.1") return connect.apply(this, given);
  process.nextTick(() => this.destroy(new Error(`A test may not connect to ${options.host}.`)));
  return this;
};
