// Loaded before a Node server under test. Such servers have no option for their address and would
// listen on all of them. The first port is printed, for a server that was told to take any.
const { Server } = require("node:net");

const bind = Server.prototype._listen2;
Server.prototype._listen2 = function (_address, port, _family, ...rest) {
    this.once("listening", () => console.log(`port=${this.address().port}`));
    return bind.call(this, "127.0.0.1", port, 4, ...rest);
};
