// The map of shards against peers: a column for each shard, and a row for each peer.
/* global element, colour, surface, legend, write, counted, whole */
/* exported ShardMap */

class ShardMap {
  constructor() {
    // In the order of the protocol's ShardMap.Copy.
    this.kinds = { "on its way": "blue", "on disk": "violet", "in RAM": "good", "its peer cannot work": "bad" };
    this.canvas = element("map");
    this.margin = 130;
    legend("map-legend", { ...this.kinds, "short of replicas": "warn" });
    this.canvas.onmousemove = (event) => {
      const across = (event.offsetX - this.margin) / (this.canvas.clientWidth - this.margin);
      if (this.map && across >= 0) this.pick(Math.floor(across * this.map.shards));
    };
    this.canvas.onkeydown = (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -100, PageDown: 100 }[event.key];
      if (!step || !this.map) return;
      event.preventDefault();
      this.pick(this.picked === undefined ? 0 : this.picked + step);
    };
  }

  show(map) {
    this.map = map;
    this.working = new Uint16Array(map.shards);
    this.byKind = [[], [], [], []];
    for (let i = 0; i < map.copies.length; i += 3) {
      this.byKind[map.copies[i + 2]].push(i);
      if (map.copies[i + 2] === 2) this.working[map.copies[i]] += 1;
    }
    const short = this.working.filter((count) => count < map.replicas).length;
    const coming = this.byKind[0].length;
    write(element("map-summary"), short === 0
      ? `All ${counted(map.shards, "shard")} have ${counted(map.replicas, "working replica")}.`
      : `${whole(short)} of ${counted(map.shards, "shard")} short of replicas; ${whole(coming)} being copied.`);
    if (this.picked === undefined) this.draw();
    else this.pick(this.picked);
  }

  pick(shard) {
    const { copies, peers, shards } = this.map;
    this.picked = Math.max(0, Math.min(shard, shards - 1));
    const holders = [];
    for (let i = 0; i < copies.length; i += 3) {
      if (copies[i] === this.picked) holders.push(`${peers[copies[i + 1]]} (${Object.keys(this.kinds)[copies[i + 2]]})`);
    }
    write(element("map-detail"), `Shard ${this.picked}: ${holders.join(", ") || "no peer holds it"}`);
    this.draw();
  }

  // Where cells are smaller than a pixel they overlap, so trouble is drawn last.
  draw() {
    const { copies, peers, shards, replicas } = this.map;
    const top = 30;
    const row = Math.min(26, 620 / Math.max(peers.length, 1));
    const pen = surface(this.canvas, top + row * peers.length + 2);
    const column = (this.canvas.clientWidth - this.margin) / shards;
    const cell = (shard, y, height) =>
      pen.fillRect(this.margin + shard * column, y, column > 4 ? column - 1 : Math.max(column, 1.5), height > 4 ? height - 2 : 1.5);

    pen.fillStyle = colour("panel");
    pen.fillRect(this.margin, top, column * shards, row * peers.length);
    for (const [name, applies] of [["good", (n) => n >= replicas], ["warn", (n) => n < replicas], ["bad", (n) => n === 0]]) {
      pen.fillStyle = colour(name);
      this.working.forEach((count, shard) => applies(count) && cell(shard, 4, 16));
    }
    for (const kind of [2, 1, 3, 0]) {
      pen.fillStyle = colour(Object.values(this.kinds)[kind]);
      for (const i of this.byKind[kind]) cell(copies[i], top + copies[i + 1] * row, row);
    }
    pen.fillStyle = pen.strokeStyle = colour("ink");
    pen.fillText("replicas", 0, 12);
    for (let i = 0; i < peers.length; i += Math.ceil(14 / row)) {
      const name = peers[i].length > 18 ? `${peers[i].slice(0, 17)}…` : peers[i];
      pen.fillText(name, 0, top + (i + 0.5) * row, this.margin - 8);
    }
    if (this.picked !== undefined) pen.strokeRect(this.margin + this.picked * column - 0.5, 1, Math.max(column, 2), top + row * peers.length);
  }
}
