# Where jaq's library lacks something of jq's, or stumbles over a missing field that jq lets through.

def join($separator):
  [.[] | if . == null then "" else tostring end]
  | reduce .[1:][] as $next (.[0] // ""; . + $separator + $next);

def _ltrimstr($prefix): ltrimstr($prefix);
def _rtrimstr($suffix): rtrimstr($suffix);
def ltrimstr($prefix): if isstring then _ltrimstr($prefix) end;
def rtrimstr($suffix): if isstring then _rtrimstr($suffix) end;

def from_entries:
  reduce .[] as $entry ({};
    .[$entry | .key // .Key // .name // .Name | tostring] = ($entry | if has("value") then .value else .Value end));
def with_entries(f): to_entries | map(f) | from_entries;

def IN(candidates): . as $wanted | any(candidates; . == $wanted);
def IN(source; candidates): any(source; IN(candidates));
def INDEX(rows; key): reduce rows as $row ({}; .[$row | key | tostring] = $row);
def INDEX(key): INDEX(.[]; key);

def @csv: map(if isstring then "\"" + (split("\"") | join("\"\"")) + "\"" end) | join(",");
