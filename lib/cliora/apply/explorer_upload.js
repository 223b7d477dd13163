// A file button that sends its file in pieces: Jupyter drops the connection on a message of over 10 MiB.

const PIECE = 1 << 20;

function render({ model, el }) {
  const input = Object.assign(document.createElement("input"), { type: "file", accept: "image/*", hidden: true });
  const button = Object.assign(document.createElement("button"), { className: "jupyter-widgets jupyter-button widget-button" });
  button.textContent = "Photograph";
  button.onclick = () => input.click();
  input.onchange = async () => {
    const [file] = input.files;
    if (!file) return;
    const about = { name: file.name, size: file.size };
    const content = file.size > model.get("limit") ? new ArrayBuffer(0) : await file.arrayBuffer();
    input.value = "";  // or the same file could not be chosen again
    for (let start = 0; start === 0 || start < content.byteLength; start += PIECE) {
      const last = start + PIECE >= content.byteLength;
      model.send({ ...about, start, last }, undefined, [content.slice(start, start + PIECE)]);
    }
  };
  el.append(input, button);
}

export default { render };
