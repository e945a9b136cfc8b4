// Finds the nodes, copies, causes and boxes of one picture that a search asks for.

const indicesOf = (items, test) => items.flatMap((item, index) => (test(item) ? [index] : []));

// `exact` has what bears that very name. `other` has the nodes of that operator, provider, code or box,
// and then whatever holds the words.
function matches(picture, words) {
  const wanted = words.toLowerCase();
  const is = (text) => text.toLowerCase() === wanted;
  const holds = (text) => text.toLowerCase().includes(wanted);
  const names = (node) => [node.name, ...node.origins, ...node.outputs];
  const { nodes, copies } = picture;

  const boxes = indicesOf(picture.boxes, (box) => box.kind !== "end" && [`#${box.number}`, box.file].some(is));
  const causes = indicesOf(picture.causes, (cause) => is(cause.code));
  const exact = {
    nodes: union(indicesOf(nodes, (node) => is(node.name)), indicesOf(nodes, (node) => names(node).some(is))),
    copies: indicesOf(copies, (copy) => is(copy.tensor)),
  };
  const other = {
    nodes: union(
      exact.nodes,
      boxes.flatMap((index) => picture.boxes[index].nodes),
      causes.flatMap((index) => picture.causes[index].nodes),
      indicesOf(nodes, (node) => [node.operator, ...picture.providers[node.provider].names].some(is)),
      indicesOf(nodes, (node) => [node.operator, ...names(node)].some(holds)),
    ).slice(exact.nodes.length),
    copies: union(
      exact.copies,
      causes.flatMap((index) => picture.causes[index].copies),
      indicesOf(copies, (copy) => holds(copy.tensor)),
    ).slice(exact.copies.length),
  };
  return { boxes, causes, exact, other };
}

function union(...lists) {
  return [...new Set(lists.flat())];
}
