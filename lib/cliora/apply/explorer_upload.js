// A file button that sends its file in pieces: Jupyter drops the connection on a message of over 10 MiB.

const PIECE = 1 << 20;

function render({ model, el }) {
  const input = Object.assign(document.createElement("input"), { type: "file", hidden: true });
  const button = Object.assign(document.createElement("button"), { className: "jupyter-widgets jupyter-button widget-button" });
  function update() {
    input.accept = model.get("accept");
    button.textContent = model.get("description");
    button.disabled = model.get("disabled");
  }
  button.onclick = () => input.click();
  input.onchange = async () => {
    const [file] = input.files;
    if (!file) return;
    const about = { name: file.name, type: file.type, size: file.size, modified: file.lastModified };
    const content = file.size > model.get("limit") ? new ArrayBuffer(0) : await file.arrayBuffer();
    input.value = "";  // or the same file could not be chosen again
    for (let start = 0; start === 0 || start < content.byteLength; start += PIECE) {
      const last = start + PIECE >= content.byteLength;
      model.send({ ...about, start, last }, undefined, [content.slice(start, start + PIECE)]);
    }
  };
  for (const name of ["accept", "description", "disabled"]) model.on(`change:${name}`, update);
  update();
  el.append(input, button);
}

export default { render };
