// A kubelet's pod-resources socket. Arguments: its path, then NAMESPACE/POD/DEVICE for each pod.
const http2 = require("node:http2");

/** A length-delimited protobuf field. Two bytes of length serve up to 16 KiB. */
function field(tag, ...parts) {
  const body = Buffer.concat(parts.map((part) => Buffer.from(part)));
  const head = [(tag << 3) | 2, (body.length & 127) | 128, body.length >> 7];
  return Buffer.concat([Buffer.from(head), body]);
}

const [socket, ...pods] = process.argv.slice(2);
const message = Buffer.concat(
  pods.map((text) => {
    const [namespace, pod, device] = text.split("/");
    const devices = field(2, field(1, "nvidia.com/gpu"), field(2, device));
    return field(1, field(1, pod), field(2, namespace), field(3, field(1, "main"), devices));
  }),
);
const prefix = Buffer.alloc(5);
prefix.writeUInt32BE(message.length, 1);

const server = http2.createServer((request, response) => {
  request.on("error", () => {}).resume();
  response.setHeader("content-type", "application/grpc");
  response.addTrailers({ "grpc-status": "0" });
  response.end(Buffer.concat([prefix, message]));
});
server.listen(socket);
