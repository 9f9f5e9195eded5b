// What runs inside each host. A scenario reports what it saw, and `checks.mjs` judges that.
const ignore = () => {};
const sunny = async (user, city) => `${user} has sun in ${city}`;

export const scenarios = {
  // No tool ends before all have begun.
  async hundred(Assistant, origin) {
    const all = Promise.withResolvers();
    let arrived = 0;
    const assistant = new Assistant(origin, "mock", async (user, city) => {
      if (++arrived === 100) all.resolve();
      await all.promise;
      return sunny(user, city);
    });
    return Promise.all(Array.from({ length: 100 }, async (_, n) => {
      let streamed = "";
      const { text } = await assistant.ask({ user: `user${n}`, message: `weather city${n}` }, (piece) => streamed += piece);
      return { text, streamed };
    }));
  },

  async cancelWhileStreaming(Assistant, origin) {
    const stop = new AbortController();
    const outcome = await new Assistant(origin, "mock", sunny).ask({ message: "stall a" }, () => stop.abort(), stop.signal);
    await fetch(`${origin}/closed/a`);
    return outcome;
  },

  async cancelBeforeHeaders(Assistant, origin) {
    const stop = new AbortController();
    fetch(`${origin}/arrived/b`).then(() => stop.abort());
    const outcome = await new Assistant(origin, "mock", sunny).ask({ message: "silent b" }, ignore, stop.signal);
    await fetch(`${origin}/closed/b`);
    return outcome;
  },

  async broken(Assistant, origin) {
    const assistant = new Assistant(origin, "mock", sunny);
    const shown = [];
    const { text } = await assistant.ask({ message: "break c" }, (piece, discarded) => {
      // The mock breaks the connection once this second request tells it that the text is here.
      if (piece === "Half") assistant.ask({ message: "ping c-seen" }, ignore);
      shown.push(discarded ? `-${discarded}` : piece);
    });
    return { text, shown };
  },

  ask: (Assistant, origin, message) => new Assistant(origin, "mock", sunny).ask({ user: "ada", message }, ignore),
};
