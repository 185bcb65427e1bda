"""Lowers text, actions, `if`, `with`, `range` and `template`."""

from dataclasses import replace

from jinja2 import nodes

from chatproof.template.go import calls, types
from chatproof.template.go import syntax as go
from chatproof.template.go.builder import Value
from chatproof.template.go.calling import ByTurn, with_cut
from chatproof.template.go.expressions import Expressions, Loop, Scope, Slot
from chatproof.template.go.types import COUNT, INT, LISTS, MAPS, NIL, ROOT, STRING, Types, of
from chatproof.template.spans import Span

Block = list[nodes.Node]


class Statements(Expressions):
    def __init__(self, definitions: dict[str, go.Body], is_by_turn: bool) -> None:
        super().__init__()
        self._definitions, self._is_by_turn = definitions, is_by_turn
        self._macros: dict[tuple[str, Types], str] = {}
        self._waiting: list[tuple[str, Types]] = []

    def template(self, span: Span) -> nodes.Template:
        """Lowers the whole template again and again, until every variable's types are known."""
        main = self._definitions[go.MAIN]
        main = with_cut(main) if self._is_by_turn else main
        while True:
            self.has_learnt, self._macros = False, {}
            self.build.spans, self.build.gaps = {}, {}
            scope = Scope(None, Slot("dot", of(ROOT)), may_be_last_turn=self._is_by_turn)
            body = self._with_dollar(span, main, scope)
            macros: Block = []
            while self._waiting:
                macros.append(self._macro(self._waiting.pop()))
            if not self.has_learnt:
                return self.build.make(nodes.Template, span, macros + body)

    def _with_dollar(self, span: Span, body: go.Body, scope: Scope) -> Block:
        start = Span(span.start, span.start)
        dollar = scope.variables["$"] = self.slot("$", scope)
        return self.declare(start, dollar, self.read(start, scope.dot)) + self._block(body, scope)

    def _macro(self, instance: tuple[str, Types]) -> nodes.Node:
        name, given = instance
        body = self._definitions[name]
        span = body[0].span if body else Span(0, 0)
        statements = self._with_dollar(span, body, Scope(instance, Slot("dot", given)))
        parameters = [self.build.name(span, "dot", "param")]
        return self.build.make(nodes.Macro, span, self._macros[instance], parameters, [], statements)

    def _block(self, body: go.Body, scope: Scope) -> Block:
        """Variables that the body declares stay in `scope`."""
        block: Block = []
        for node in body:
            block += self._statement(node, scope)
        return block

    def _inner(self, body: go.Body | None, scope: Scope) -> Block:
        return self._block(body or (), replace(scope, variables=scope.variables.new_child()))

    def _statement(self, node: go.Node, scope: Scope) -> Block:
        build = self.build
        match node:
            case go.Text():
                return [self._output(node.span, build.make(nodes.TemplateData, node.span, node.text))]
            case go.Action():
                block, value = self._evaluate(node.pipeline, scope)
                if not node.pipeline.targets:
                    block.append(self._output(node.span, calls.as_text(build, value, "action")))
                return block
            case go.Control():
                inner = replace(scope, variables=scope.variables.new_child())
                return self._range(node, inner) if node.keyword == "range" else self._choice(node, inner)
            case go.Jump(keyword="break") if not scope.can_break:
                return [self._run(build.gap(node.span, "`break` in the `else` of a `range`"))]
            case go.Jump():
                return [build.make(nodes.Break if node.keyword == "break" else nodes.Continue, node.span)]
            case go.Invoke():
                return self._invoke(node, scope)
        assert isinstance(node, ByTurn)
        return self._by_turn(node, scope)

    def _output(self, span: Span, text: nodes.Expr) -> nodes.Node:
        return self.build.make(nodes.Output, span, [text])

    def _run(self, value: Value) -> nodes.Node:
        return self.build.make(nodes.ExprStmt, self.build.spans[value.node], value.node)

    def _if(self, span: Span, test: nodes.Expr, body: Block, otherwise: Block) -> nodes.If:
        if len(otherwise) == 1 and isinstance(chained := otherwise[0], nodes.If):
            arms, last = [chained, *chained.elif_], chained.else_
            chained.elif_, chained.else_ = [], []
            return self.build.make(nodes.If, span, test, body, arms, last)
        return self.build.make(nodes.If, span, test, body, [], otherwise)

    def _commands(self, pipeline: go.Pipeline, scope: Scope) -> tuple[Block, Value]:
        self.hoisted = []
        value = self.pipeline(pipeline, scope)
        return self.hoisted, value

    def _evaluate(self, pipeline: go.Pipeline, scope: Scope) -> tuple[Block, Value]:
        """The statements that bind the pipeline's variable, and then its value."""
        block, value = self._commands(pipeline, scope)
        for target in pipeline.targets:
            block += self.bind(target, pipeline.assigns, value, scope)
            if slot := scope.variables.get(target.name):
                value = self.read(pipeline.span, slot)
        return block, value

    def _kept(self, key: object, span: Span, value: Value, scope: Scope, block: Block) -> Slot:
        """Stores a value that is needed more than once."""
        slot = self.slot(key, scope)
        block += self.declare(span, slot, value)
        return slot

    def _choice(self, node: go.Control, scope: Scope) -> Block:
        span = node.pipeline.span
        block, value = self._evaluate(node.pipeline, scope)
        inside = scope
        if node.keyword == "with":
            inside = replace(scope, dot=self._kept(node, span, value, scope, block))
            value = self.read(span, inside.dot)
        test = self.build.constant(span, True) if value.is_root else value.node
        return [*block, self._if(span, test, self._inner(node.body, inside), self._inner(node.otherwise, scope))]

    def _range(self, node: go.Control, scope: Scope) -> Block:
        build, pipeline, span = self.build, node.pipeline, node.pipeline.span
        block, value = self._commands(pipeline, scope)
        if node.otherwise is None and not pipeline.assigns:
            return [*block, self._loop(node, value, scope)]
        # Until the first pass, the loop's variables hold the whole collection.
        whole = self._kept(node, span, value, scope, block)
        unused = replace(scope, variables=scope.variables.new_child(), can_break=False)
        for target in pipeline.targets:
            block += self.bind(target, pipeline.assigns, self.read(span, whole), unused)
        loop = self._loop(node, self.read(span, whole), scope)
        if node.otherwise is None:
            return [*block, loop]
        # Jinja's own `else` would also run after a loop whose every pass jumps.
        test = build.filter(span, "runs", self.read(span, whole).node)
        if whole.types <= of(NIL, *LISTS, *MAPS):
            test = self.read(span, whole).node
        return [*block, self._if(span, test, [loop], self._block(node.otherwise, unused))]

    def _loop(self, node: go.Control, over: Value, outer: Scope) -> nodes.Node:
        build, pipeline, span = self.build, node.pipeline, node.pipeline.span
        scope = replace(outer, variables=outer.variables.new_child(), loop=node, can_break=True)
        scope.dot = self.slot((node, "item"), scope)
        target = build.name(span, scope.dot.name, "store")
        has_key, is_list = len(pipeline.targets) == 2, over.is_a(NIL, *LISTS)
        if is_list:
            items, held = over.node, types.held_by(over.types)
            key = Value(build.attribute(span, build.name(span, "loop"), "index0"), of(COUNT))
        elif over.is_a(INT, COUNT) and not has_key:
            items, held = build.call(span, "range", over.node), of(COUNT)
        else:
            items, held, keys = self._pairs(span, over, has_key)
            key = Value(build.name(span, f"{scope.dot.name}_key"), keys)
            names = [build.name(span, f"{scope.dot.name}_key", "store"), target]
            target = build.make(nodes.Tuple, span, names, "store")
        self.widen(scope.dot, held)
        body: Block = []
        for variable in pipeline.targets:
            value = self.read(variable.span, scope.dot) if variable is pipeline.targets[-1] else key
            body += self.bind(variable, pipeline.assigns, value, scope)
        counted = None
        if is_list and has_key and not pipeline.assigns:
            counted = Loop(self.slot(pipeline.targets[0], scope), over.node)
            scope.counted += (counted,)
        body += self._block(node.body, scope)
        if counted and counted.remaining:
            remaining = build.attribute(span, build.name(span, "loop"), "revindex")
            body.insert(0, build.make(nodes.Assign, span, build.name(span, counted.remaining, "store"), remaining))
        return build.make(nodes.For, span, target, items, body, [], None, False)

    def _pairs(self, span: Span, over: Value, has_key: bool) -> tuple[nodes.Expr, Types, Types]:
        """An expression for each key and value, with the types of the values and of the keys."""
        if over.is_a(NIL, *MAPS):
            return self.build.filter(span, "items", over.node), types.held_by(over.types), of(STRING)
        if over.types.isdisjoint({NIL, ROOT, INT, COUNT, types.BYTE, *LISTS, *MAPS}):
            return self.build.failure(span, "range cannot go over this value").node, of(), of()
        items = self.build.filter(span, "range", over.node, self.build.constant(span, has_key))
        if ROOT in over.types:
            return items, types.EVERY_TYPE, of(STRING, COUNT)
        return items, types.held_by(over.types) | over.types & of(INT, COUNT, types.BYTE), of(STRING, COUNT)

    def _invoke(self, node: go.Invoke, scope: Scope) -> Block:
        build, span = self.build, node.span
        block, value = self._evaluate(node.pipeline, scope)
        if node.name not in self._definitions:
            return [*block, self._run(build.failure(span, "this template is not defined"))]
        if scope.may_be_last_turn:
            failure = build.failure(span, "no template is defined in the last turn")
            if node.name == go.MAIN:
                failure = build.gap(span, "a turn that calls itself")
            block.append(self._if(span, build.name(span, types.LAST_TURN), [self._run(failure)], []))
        instance = node.name, value.types
        if instance not in self._macros:
            self._macros[instance] = f"template{len(self._macros)}"
            self._waiting.append(instance)
        argument = build.constant(span, None) if value.is_root else value.node
        return [*block, self._output(span, build.call(span, self._macros[instance], argument))]

    def _by_turn(self, node: ByTurn, scope: Scope) -> Block:
        """All that follows in the last turn is cut, so only the earlier turns' variables are needed afterwards."""
        build, span = self.build, node.span
        last = [self._run(build.failure(span, "Ollama cannot cut the last turn here"))]
        if node.last is not None:
            last = self._inner(node.last, scope)
        earlier = self._block(node.earlier, replace(scope, may_be_last_turn=False))
        return [self._if(span, build.make(nodes.Not, span, build.name(span, types.LAST_TURN)), earlier, last)]
