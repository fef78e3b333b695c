# The builtins that are simplest to write in jq. A `$` parameter makes a call repeat for each of the
# argument's values, the last one varying fastest. Functions written in Rust vary the first one fastest.

# Choosing
def select(condition): if condition then . else empty end;
def not: if . then false else true end;
def error(message): message | error;
def _of_type($name): select(type == $name);
def nulls: _of_type("null");
def booleans: _of_type("boolean");
def numbers: _of_type("number");
def strings: _of_type("string");
def arrays: _of_type("array");
def objects: _of_type("object");
def values: select(type != "null");
def scalars: select(. < []);
def iterables: select(. >= []);
def finites: select(isfinite);
def normals: select(isnormal);

# Streams
def range($end): _range(0; $end);
def range($start; $end): _range($start; $end);
def range($start; $end; $step):
  select($step != 0) | $start | while(if $step > 0 then . < $end else . > $end end; . + $step);
def repeat(f): def again: f, again; again;
def while(condition; next): def loop: select(condition) | (., (next | loop)); loop;
def until(condition; next): def loop: if condition then . else next | loop end; loop;
def recurse(children): def visit: ., (children | visit); visit;
def recurse(children; condition): recurse(children | select(condition));
def recurse: recurse(.[]?);
def limit($count; f): if $count > 0 then _limit($count; f) elif $count == 0 then empty else f end;
def skip($count; f):
  if $count < 0 then error("skip doesn't support negative count")
  else foreach f as $item ($count; . - 1; select(. < 0) | $item) end;
def last(f): reduce f as $item (null; $item);
def nth($index; f):
  if $index < 0 then error("nth doesn't support negative indices")
  else first(foreach f as $item ($index + 1; . - 1; select(. <= 0) | $item)) end;
def isempty(f): [first(f)] == [];
def any(items; condition): isempty(items | select(condition)) | not;
def all(items; condition): isempty(items | select(condition | not));
def any(condition): any(.[]; condition);
def all(condition): all(.[]; condition);
def any: any(.);
def all: all(.);
def add(items): [items] | add;
def IN(candidates): any(candidates == .; .);
def IN(source; candidates): any(source == candidates; .);

# Paths
def paths: path(..) | select(. != []);
def paths(condition): path(recurse | select(condition)) | select(. != []);
def getpath(path): path as $path | _getpath($path);
def del(parts): delpaths([path(parts)]);
def pick(parts): . as $whole | reduce path(parts) as $path (null; setpath($path; $whole | getpath($path)));
def walk(f): def visit: if . >= {} then .[] |= visit elif . >= [] then map(visit) end | f; visit;

# Arrays and objects
def map(f): [.[] | f];
def map_values(f): .[] |= f;
def first: .[0];
def last: .[-1];
def nth($index): .[$index];
def in(container): . as $key | container | has($key);
def inside(whole): . as $part | whole | contains($part);
def reverse: if . >= [] and . < {} then _reverse else [.[range(length)]] end;
def _keys(f): map([f]);
def sort_by(f): _sort_by(_keys(f));
def group_by(f): _group_by(_keys(f));
def unique_by(f): group_by(f) | map(first);
def unique: unique_by(.);
def min_by(f): _min_by(_keys(f));
def max_by(f): _max_by(_keys(f));
def min: _min_by(.);
def max: _max_by(.);
def _flatten($depth): [.[] | if type == "array" and $depth != 0 then _flatten($depth - 1)[] end];
def flatten($depth): if $depth < 0 then error("flatten depth must not be negative") else _flatten($depth) end;
def flatten: _flatten(infinite);
def transpose: . as $rows | [range(map(length) | max // 0) as $column | $rows | map(.[$column])];
def combinations: if length == 0 then [] else first[] as $head | [$head] + (.[1:] | combinations) end;
def combinations(count): [range(count) as $_ | .] | combinations;
def index($part): indices($part) | first;
def rindex($part): indices($part) | .[-1:] | first;
def with_entries(f): [to_entries[] | f] | from_entries;
def INDEX(rows; key): reduce rows as $row ({}; .[$row | key | tostring] = $row);
def INDEX(key): INDEX(.[]; key);

# Text
def abs: if . < 0 then -. end;
def trimstr($affix): startswith($affix) as $_both_are_strings | ltrimstr($affix) | rtrimstr($affix);
def trim: ltrim | rtrim;
def match(pattern; flags): _matches(pattern; flags)[];
def match(pattern): _matches(pattern)[];
def _named_groups: [.captures[] | select(.name) | {(.name): .string}] | add // {};
def capture(pattern; flags): match(pattern; flags) | _named_groups;
def capture(pattern): match(pattern) | _named_groups;
def scan($pattern; $flags):
  match($pattern; "g" + $flags) | if .captures == [] then .string else .captures | map(.string) end;
def scan($pattern): scan($pattern; null);
def split($pattern; flags): _split($pattern; [flags]);
def splits($pattern; flags): split($pattern; flags)[];
def splits($pattern): splits($pattern; null);
def sub($pattern; replacement; $flags): _sub($pattern; $flags; replacement);
def sub($pattern; replacement): sub($pattern; replacement; "");
def gsub($pattern; replacement; flags): sub($pattern; replacement; flags + "g");
def gsub($pattern; replacement): sub($pattern; replacement; "g");

# Times
def todateiso8601: todate;
def fromdateiso8601: fromdate;

.
