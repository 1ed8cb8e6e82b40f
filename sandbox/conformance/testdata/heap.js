// Checks buffers and objects while replacing them. Run with --expose-gc, so that V8 gives pages back between rounds.
const assert = require("assert");
const crypto = require("crypto");
const fs = require("fs/promises");
const readline = require("readline");

const slots = new Array(64);
const zeros = Buffer.alloc(100 << 14);
let state = 1;

const next = () => (state = (Math.imul(state, 1103515245) + 12345) >>> 0) >>> 8;
const digest = ({ buffer, objects }) => crypto.createHash("md5").update(buffer).update(JSON.stringify(objects)).digest("hex");

async function put(value) {
  for (const letter of value) state += letter.charCodeAt(0);
  for (let round = 0; round < 2; round++) {
    for (let i = 0; i < slots.length; i++) if (next() % 3 === 0) slots[i] = undefined;
    gc();
    for (let i = 0; i < slots.length; i++) {
      if (slots[i]) continue;
      const buffer = Buffer.alloc(100 << next() % 15);
      assert(buffer.equals(zeros.subarray(0, buffer.length)), "fresh memory is not zero");
      buffer.fill(value + next());
      slots[i] = { buffer, objects: Array.from({ length: 1000 }, () => ({ name: value + next(), half: next() / 2 })) };
      slots[i].digest = digest(slots[i]);
    }
  }
  // File operations run on libuv's thread pool.
  await fs.writeFile("/app/value", value);
}

function verify() {
  slots.forEach((slot, i) => assert.equal(digest(slot), slot.digest, `slot ${i} has changed`));
}

(async () => {
  await put("start");
  console.log("ready");
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const old = await fs.readFile("/app/value", "utf8");
    await put(line);
    verify();
    console.log("was", old);
  }
})();
