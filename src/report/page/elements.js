// What all of snug's pages are built with. Strings only ever become text nodes, never markup.

const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const definitions = (pairs) => pairs.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]);
const facts = (pairs) => element("dl", {}, ...definitions(pairs));

// "device: cpu" as ["device", "cpu"].
const termAndText = (line) => line.match(/^(.*?): (.*)$/s).slice(1);

const formatCount = (count) => count.toLocaleString("en-US");
