// Shows the text that was spoken, and marks each word while it is heard.

export class Words {
  #element;
  #onChoose;
  #characters = []; // The server counts code points, which a string's own indices do not.
  #shown = 0;
  #rest;
  #timed = [];
  #marked;

  // `onChoose` gets the start of a word that is clicked, in seconds.
  constructor(element, onChoose) {
    this.#element = element;
    this.#onChoose = onChoose;
  }

  reset(text) {
    [this.#characters, this.#shown, this.#timed] = [[...text], 0, []];
    this.#rest = new Text(text);
    this.#element.replaceChildren(this.#rest);
    this.#element.hidden = false;
  }

  add(words) {
    for (const word of words) {
      const [gap, text] = [this.#take(word.start), this.#take(word.end)];
      const span = Object.assign(document.createElement("span"), { textContent: text });
      span.onclick = () => this.#onChoose(word.start_s);
      this.#rest.before(gap, span);
      this.#rest.deleteData(0, gap.length + text.length);
      this.#timed.push({ ...word, span });
    }
  }

  mark(second) {
    const word = second === null ? null : this.#timed.findLast(({ start_s }) => start_s <= second);
    if (word?.span === this.#marked) return;
    this.#marked?.classList.remove("said");
    this.#marked = word?.span;
    if (!word) return;
    word.span.classList.add("said");
    this.#element.scrollTop = word.span.offsetTop - this.#element.clientHeight / 2;
  }

  #take(end) {
    const start = this.#shown;
    this.#shown = Math.max(start, end);
    return this.#characters.slice(start, this.#shown).join("");
  }
}
